// RUN: quant-opt %s --split-input-file --qc-fuse-kernels --qc-build-plan --plan-schedule-products --plan-pack-products \
// RUN:     --plan-chain-nests --plan-lay-out-chains | FileCheck %s

!rows = tensor<2x50x8xf32>
!columns = tensor<2x8x50xf32>
!scores = tensor<2x50x50xf32>

// CHECK-LABEL: "one_buffer"
// CHECK:         plan.chain
// CHECK-NEXT:      %[[ROWS:.+]] = plan.row_buffer <256>
// CHECK-NEXT:      plan.nest
// CHECK:             %[[SUMS:.+]] = plan.tiled_product
// CHECK-NEXT:        %[[INTO:.+]] = plan.view %[[ROWS]] offset <0> strides <0, 64, 1>
// CHECK-NEXT:        plan.store %[[SUMS]], %[[INTO]]
// CHECK:             %[[MASKED:.+]] = qc.add
// CHECK:             %[[KEPT:.+]] = plan.view %[[ROWS]] offset <0> strides <0, 64, 1>
// CHECK-NEXT:        plan.softmax %[[MASKED]] in %[[KEPT]]
// CHECK:             plan.view %[[ROWS]] offset <0> strides <0, 64, 0>
// CHECK:             plan.tiled_product
func.func @main(%q: !rows {qc.name = "one_buffer"}, %k: !columns, %v: !rows, %mask: !scores) -> !rows
    attributes {qc.target = "x86-avx2"} {
  %0 = qc.batch_matmul %q, %k : !rows, !columns -> !scores
  %1 = qc.add %0, %mask : !scores, !scores -> !scores
  %2 = qc.softmax %1 : !scores
  %3 = qc.batch_matmul %2, %v : !scores, !rows -> !rows
  return %3 : !rows
}

// -----

!rows = tensor<2x50x8xf32>
!columns = tensor<2x8x50xf32>
!scores = tensor<2x50x50xf32>

// The scores are needed after the softmax, so it must not overwrite them.
// CHECK-LABEL:   "negative_scores_read_again"
// CHECK-COUNT-2: plan.row_buffer <256>
// CHECK:         plan.softmax %{{[0-9]+$}}
func.func @main(%q: !rows {qc.name = "negative_scores_read_again"}, %k: !columns, %v: !rows) -> !rows
    attributes {qc.target = "x86-avx2"} {
  %0 = qc.batch_matmul %q, %k : !rows, !columns -> !scores
  %1 = qc.softmax %0 : !scores
  %2 = qc.mul %1, %0 : !scores, !scores -> !scores
  %3 = qc.batch_matmul %2, %v : !scores, !rows -> !rows
  return %3 : !rows
}

// -----

!rows = tensor<2x64x32xf32>
!columns = tensor<2x32x64xf32>
!scores = tensor<2x64x64xf32>

// CHECK-LABEL: "negative_interleaved"
// CHECK:         %[[SUMS:.+]] = plan.tiled_product {{.+}} interleaved = true
// CHECK:         qc.add %[[SUMS]]
// CHECK:         plan.softmax %{{.+}} in
func.func @main(%q: !rows {qc.name = "negative_interleaved"}, %k: !columns, %v: !rows, %mask: !scores) -> !rows
    attributes {qc.target = "x86-avx512vnni"} {
  %0 = qc.batch_matmul %q, %k : !rows, !columns -> !scores
  %1 = qc.add %0, %mask : !scores, !scores -> !scores
  %2 = qc.softmax %1 : !scores
  %3 = qc.batch_matmul %2, %v : !scores, !rows -> !rows
  return %3 : !rows
}
