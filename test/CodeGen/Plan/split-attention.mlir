// RUN: quant-opt %s --split-input-file --qc-legalize=targets=x86-avx512 --qc-build-plan --plan-schedule-products \
// RUN:     --plan-pack-products --plan-chain-nests --plan-split-attention | FileCheck %s

!ids = tensor<?xi64, #qc.dims<new>>
!rows = tensor<?x64xf32, #qc.dims<new>>
!values = tensor<?x64xf32, #qc.dims<past + new>>
!keys = tensor<64x?xf32, #qc.dims<past + new>>
!scores = tensor<?x?xf32, #qc.dims<new, past + new>>
!old = !qc.cache<tensor<?x64xf32, #qc.dims<past>>, axis 0, capacity 4096>
!longer = !qc.cache<!values, axis 0, capacity 4096>

// CHECK-LABEL: "long"
// CHECK:         %[[SCORES:.+]] = plan.alloc <{{.*}}min(16, "#run tokens")
// CHECK:         plan.if <{{.*}}"#threads"
// CHECK-NOT:       plan.chain
// CHECK:           plan.tiled_product {{.*}} length <64>
// CHECK:           plan.view %[[SCORES]]
// CHECK:           plan.chain <2> x <"#run tokens">
// CHECK:             plan.view %[[SCORES]] offset <0> strides <0, past + "#run tokens", 1>
// CHECK:             plan.softmax
// CHECK:             plan.nest <2, "#run tokens", 32>
// CHECK:             plan.tiled_product {{.*}} length <past + "#run tokens"> {{.*}} tile_panels = 2
// CHECK:         else
// CHECK-NEXT:      plan.chain
// CHECK:             plan.tiled_product {{.*}} length <past + "#run tokens"> {{.*}} tile_panels = 4
func.func @main(%tokens: !ids {qc.name = "long"}, %earlier: tensor<?xi64, #qc.dims<past>>)
    -> tensor<64xf32> attributes {qc.context = 4096, qc.pieces = array<i64: 8, 8>} {
  %cache = qc.state "past" -> "present" : !old
  %table = qc.constant dense<1.0> : tensor<8x64xf32>
  %x = qc.gather %table, %tokens axis 0 : tensor<8x64xf32>, !ids -> !rows
  %longer = qc.cache_append %cache, %x : !old, !rows -> !longer
  %values = qc.cache_read %longer : !longer -> !values
  %keys = qc.transpose %values [1, 0] : !values -> !keys
  %scores = qc.batch_matmul %x, %keys : !rows, !keys -> !scores
  %weights = qc.softmax %scores : !scores
  %y = qc.batch_matmul %weights, %values : !scores, !values -> !rows
  %sum = qc.sum %y axis 0 : !rows -> tensor<1x64xf32>
  %logits = qc.reshape %sum : tensor<1x64xf32> -> tensor<64xf32>
  return %logits : tensor<64xf32>
}

// -----

!rows = tensor<?x64xf32, #qc.dims<n>>
!columns = tensor<64x?xf32, #qc.dims<n>>
!scores = tensor<?x?xf32, #qc.dims<n, n>>

// CHECK-LABEL: "negative_no_cache"
// CHECK-NOT:     plan.if
// CHECK:         plan.chain
func.func @main(%q: !rows {qc.name = "negative_no_cache"}, %k: !columns, %v: !rows) -> !rows {
  %0 = qc.batch_matmul %q, %k : !rows, !columns -> !scores
  %1 = qc.softmax %0 : !scores
  %2 = qc.batch_matmul %1, %v : !scores, !rows -> !rows
  return %2 : !rows
}
