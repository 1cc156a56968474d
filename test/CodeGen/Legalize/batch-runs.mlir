// RUN: quant-opt %s --split-input-file --qc-batch-runs --qc-pack-rows --canonicalize | FileCheck %s
// RUN: quant-opt %s --split-input-file --qc-legalize=targets=x86-avx2 --qc-build-plan \
// RUN:   | FileCheck %s --check-prefix=PLAN

!ids = tensor<?xi64, #qc.dims<new>>
!rows = tensor<?x4xf32, #qc.dims<new>>
!old = !qc.cache<tensor<?x4xf32, #qc.dims<past>>, axis 0, capacity 100>
!longer = !qc.cache<tensor<?x4xf32, #qc.dims<past + new>>, axis 0, capacity 100>
!all = tensor<?x4xf32, #qc.dims<past + new>>

// The first product takes the tokens of all runs, and the head one row of each.
// CHECK-LABEL: func @cache(
// CHECK-SAME:    -> tensor<?x4xf32, #qc.dims<"#runs">>
// CHECK:         %[[X:.+]] = qc.ragged_loop "#run", "#run start", "#run tokens" in runs to <"#tokens">
// CHECK:           qc.gather
// CHECK:         %[[KEYS:.+]] = qc.dense %[[X]], {{.+}} -> tensor<?x4xf32, #qc.dims<"#tokens">>
// CHECK:         qc.ragged_loop {{.+}} in runs
// CHECK:           %[[OWN:.+]] = qc.slice %[[KEYS]] axis 0 from <"#run start">
// CHECK:           qc.cache_append %{{.+}}, %[[OWN]]
// CHECK:           qc.sum
// CHECK:         %[[LOGITS:.+]] = qc.dense {{.+}} -> tensor<?x1x4xf32, #qc.dims<"#runs">>
// CHECK-NEXT:    qc.reshape %[[LOGITS]]
// CHECK-NEXT:    return

// PLAN:      plan.output_port "output_0" as tensor<4xf32>
// PLAN-NEXT: plan.generator {{.+}} {batches_first_runs, batches_later_runs, chains_runs}
// PLAN:      plan.batch_loop
func.func @cache(%tokens: !ids, %earlier: tensor<?xi64, #qc.dims<past>>)
    -> tensor<4xf32> attributes {qc.context = 100, qc.pieces = array<i64: 8, 8>} {
  %cache = qc.state "past" -> "present" : !old
  %table = qc.constant dense<[[1.0, 2.0, 3.0, 4.0], [5.0, 6.0, 7.0, 8.0], [9.0, 1.0, 2.0, 3.0],
                              [4.0, 5.0, 6.0, 7.0]]> : tensor<4x4xf32>
  %x = qc.gather %table, %tokens axis 0 : tensor<4x4xf32>, !ids -> !rows
  %keys = qc.dense %x, %table : !rows, tensor<4x4xf32> -> !rows
  %written = qc.cache_append %cache, %keys : !old, !rows -> !longer
  %all = qc.cache_read %written : !longer -> !all
  %sum = qc.sum %all axis 0 : !all -> tensor<1x4xf32>
  %y = qc.dense %sum, %table : tensor<1x4xf32>, tensor<4x4xf32> -> tensor<1x4xf32>
  %logits = qc.reshape %y : tensor<1x4xf32> -> tensor<4xf32>
  return %logits : tensor<4xf32>
}

// -----

!ids = tensor<?xi64, #qc.dims<new>>
!state = !qc.state<tensor<1x4xf32>>

// A run must wait for the state that the one before it computes, so no batch holds both.
// CHECK-LABEL: func @replaced_state(
// CHECK:         qc.ragged_loop
// CHECK:           qc.state_read
// CHECK:         qc.dense {{.+}} -> tensor<?x1x4xf32, #qc.dims<"#runs">>
// CHECK:         qc.ragged_loop
// CHECK:           qc.state_update

// PLAN: plan.generator {{.+}} {batches_first_runs, batches_later_runs}
func.func @replaced_state(%tokens: !ids, %earlier: tensor<?xi64, #qc.dims<past>>) -> tensor<4xf32>
    attributes {qc.context = 100, qc.pieces = array<i64: 1, 1>} {
  %state = qc.state "past" -> "present" : !state
  %w = qc.constant dense<1.0> : tensor<4x4xf32>
  %old = qc.state_read %state : !state -> tensor<1x4xf32>
  %new = qc.dense %old, %w : tensor<1x4xf32>, tensor<4x4xf32> -> tensor<1x4xf32>
  %next = qc.state_update %state, %new : !state, tensor<1x4xf32> -> !state
  %logits = qc.reshape %new : tensor<1x4xf32> -> tensor<4xf32>
  return %logits : tensor<4xf32>
}

// -----

!ids = tensor<?xi64, #qc.dims<new>>

// Each sequence has its own inputs, so a product with one of them stays in the loop.
// CHECK-LABEL: func @negative_input_is_no_weight(
// CHECK:         qc.ragged_loop
// CHECK:           qc.dense {{.+}} -> tensor<1x4xf32>
// CHECK:           qc.yield
// CHECK-NOT:     qc.dense

// PLAN: plan.generator {{.+}} {batches_first_runs, batches_later_runs}
func.func @negative_input_is_no_weight(%tokens: !ids, %earlier: tensor<?xi64, #qc.dims<past>>,
                                       %x: tensor<1x4xf32>, %w: tensor<4x4xf32>) -> tensor<4xf32>
    attributes {qc.context = 100, qc.pieces = array<i64: 1, 1>} {
  %y = qc.dense %x, %w : tensor<1x4xf32>, tensor<4x4xf32> -> tensor<1x4xf32>
  %logits = qc.reshape %y : tensor<1x4xf32> -> tensor<4xf32>
  return %logits : tensor<4xf32>
}

// -----

!ids = tensor<?xi64, #qc.dims<new>>

// Only later runs are batched. Each reads its own `past`, though the condition had the same op.
// CHECK-LABEL: func @first_run(
// CHECK:         qc.if
// CHECK:         else
// CHECK:           qc.ragged_loop
// CHECK:             qc.sizes {{.*}}past

// PLAN: plan.generator {{.+}} {batches_later_runs}
// PLAN: plan.batch_loop
// PLAN:   qc.sizes <past>
func.func @first_run(%tokens: !ids, %earlier: tensor<?xi64, #qc.dims<past>>) -> tensor<1xf32>
    attributes {qc.context = 100, qc.pieces = array<i64: 8, 1>} {
  %zero = qc.constant dense<0> : tensor<i64>
  %past = qc.sizes <past> : tensor<i64>
  %is_first = qc.compare eq %past, %zero : tensor<i64>, tensor<i64> -> tensor<i1>
  %logits = qc.if %is_first : tensor<i1> binds [] -> tensor<1xf32> {
    %start = qc.constant dense<7.0> : tensor<1xf32>
    qc.yield %start : tensor<1xf32>
  } else {
    %position = qc.cast %past : tensor<i64> -> tensor<f32>
    %later = qc.reshape %position : tensor<f32> -> tensor<1xf32>
    qc.yield %later : tensor<1xf32>
  }
  return %logits : tensor<1xf32>
}
