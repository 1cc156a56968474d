// RUN: quant-opt %s --split-input-file --qc-pack-states --verify-diagnostics | FileCheck %s
// RUN: quant-opt %s --split-input-file --qc-pack-states --mlir-pass-statistics 2>&1 >/dev/null \
// RUN:   | FileCheck %s --check-prefix=COUNTS
// RUN: quant-opt %s --split-input-file --qc-legalize=targets=x86-avx2 --qc-build-plan \
// RUN:   --plan-schedule-products --plan-pack-products | FileCheck %s --check-prefix=PLAN

!ids = tensor<?xi64, #qc.dims<new>>
!new = tensor<?x32xf16, #qc.dims<new>>
!old = !qc.cache<tensor<?x32xf16, #qc.dims<past>>, axis 0, capacity 100>
!longer = !qc.cache<tensor<?x32xf16, #qc.dims<past + new>>, axis 0, capacity 100>
!all = tensor<?x32xf32, #qc.dims<past + new>>
!keys = tensor<32x?xf32, #qc.dims<past + new>>
!scores = tensor<1x?xf32, #qc.dims<past + new>>

// One cache is both keys and values. As keys it gains columns, and as values depth.
// CHECK-LABEL: func @two_layouts(
// CHECK-DAG:     %[[KEYS:.+]] = qc.state {{.*}} packed : !qc.cache<tensor<32x?xf16, {{.*}} axis 1
// CHECK-DAG:     %[[VALUES:.+]] = qc.state {{.*}} packed : !qc.cache<tensor<?x32xf16, {{.*}} axis 0
// CHECK-NOT:     qc.state
// CHECK:         %[[NEW:.+]] = qc.cast
// CHECK-DAG:     %[[TURNED:.+]] = qc.transpose %[[NEW]]
// CHECK-DAG:     %[[ALL:.+]] = qc.cache_append %[[KEYS]], %[[TURNED]]
// CHECK-DAG:     qc.cache_append %[[VALUES]], %[[NEW]]
// CHECK:         %[[RHS:.+]] = qc.cache_read %[[ALL]]
// CHECK-NEXT:    qc.batch_matmul %{{.+}}, %[[RHS]]

// COUNTS: 2 packed

// PLAN-DAG:  cache packed {{.*}} step_positions = 16, step_bytes = <1024>> as tensor<32x100xf16>
// PLAN-DAG:  cache packed {{.*}} step_positions = 1, step_bytes = <32>> as tensor<100x32xf16>
// PLAN-DAG:  plan.pack {{.*}} first_column <past> : <f16>
// PLAN-DAG:  plan.view {{.*}} offset <16 * past>
// PLAN-DAG:  plan.pack {{.*}} depth_capacity 100 : <f16>
// PLAN-NOT:  plan.pack
// PLAN:      plan.tiled_product {{.*}} length <past + "#run tokens"> {{.*}} depth_capacity <100>
func.func @two_layouts(%tokens: !ids, %earlier: tensor<?xi64, #qc.dims<past>>) -> tensor<32xf32>
    attributes {qc.context = 100, qc.pieces = array<i64: 8, 8>} {
  %cache = qc.state "past" -> "present" : !old
  %table = qc.constant dense<1.0> : tensor<32x32xf32>
  %query = qc.constant dense<2.0> : tensor<1x32xf32>
  %rows = qc.gather %table, %tokens axis 0 : tensor<32x32xf32>, !ids -> tensor<?x32xf32, #qc.dims<new>>
  %new = qc.cast %rows : tensor<?x32xf32, #qc.dims<new>> -> !new
  %longer = qc.cache_append %cache, %new : !old, !new -> !longer
  %all = qc.cache_read %longer : !longer -> !all
  %keys = qc.transpose %all [1, 0] : !all -> !keys
  %scores = qc.batch_matmul %query, %keys : tensor<1x32xf32>, !keys -> !scores
  %seen = qc.batch_matmul %scores, %all : !scores, !all -> tensor<1x32xf32>
  %logits = qc.reshape %seen : tensor<1x32xf32> -> tensor<32xf32>
  return %logits : tensor<32xf32>
}

// -----

!new = tensor<?xi64, #qc.dims<new>>
!past = tensor<?xi64, #qc.dims<past>>
!all = tensor<?xi64, #qc.dims<past + new>>
!old = !qc.cache<!past, axis 0, capacity 100>
!longer = !qc.cache<!all, axis 0, capacity 100>

// CHECK-LABEL: func @negative_no_product(
// CHECK:         qc.state "past" -> "present" : !qc.cache
// COUNTS:    1 row_major
// PLAN:      plan.state_port "past" cache bytes <800>
// PLAN-NOT:  plan.pack
func.func @negative_no_product(%tokens: !new, %earlier: !past) -> tensor<1xf32>
    attributes {qc.context = 100, qc.pieces = array<i64: 8, 8>} {
  %cache = qc.state "past" -> "present" : !old
  %longer = qc.cache_append %cache, %tokens : !old, !new -> !longer
  %all = qc.cache_read %longer : !longer -> !all
  %sum = qc.sum %all axis 0 : !all -> tensor<1xi64>
  %logits = qc.cast %sum : tensor<1xi64> -> tensor<1xf32>
  return %logits : tensor<1xf32>
}

// -----

!ids = tensor<?xi64, #qc.dims<new>>
!new = tensor<?x32xf32, #qc.dims<new>>
!old = !qc.cache<tensor<?x32xf32, #qc.dims<past>>, axis 0, capacity 100>
!all = tensor<?x32xf32, #qc.dims<past + new>>
!longer = !qc.cache<!all, axis 0, capacity 100>
!scores = tensor<1x?xf32, #qc.dims<past + new>>

// CHECK-LABEL: func @negative_changed_before_the_product(
// CHECK-NOT:     packed
// COUNTS:      1 repacked
// PLAN:        plan.state_port "past" cache bytes <12800>
// expected-warning@unknown {{each token copies all of 'past', which slows long sequences}}
func.func @negative_changed_before_the_product(%tokens: !ids, %earlier: tensor<?xi64, #qc.dims<past>>)
    -> tensor<32xf32> attributes {qc.context = 100, qc.pieces = array<i64: 8, 8>} {
  %cache = qc.state "past" -> "present" : !old
  %table = qc.constant dense<1.0> : tensor<32x32xf32>
  %one = qc.constant dense<1.0> : tensor<f32>
  %new = qc.gather %table, %tokens axis 0 : tensor<32x32xf32>, !ids -> !new
  %longer = qc.cache_append %cache, %new : !old, !new -> !longer
  %all = qc.cache_read %longer : !longer -> !all
  %values = qc.exp %all : !all
  %scores = qc.broadcast %one : tensor<f32> -> !scores
  %seen = qc.batch_matmul %scores, %values : !scores, !all -> tensor<1x32xf32>
  %logits = qc.reshape %seen : tensor<1x32xf32> -> tensor<32xf32>
  return %logits : tensor<32xf32>
}
