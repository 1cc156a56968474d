// RUN: quant-opt %s --split-input-file --qc-fuse-kernels --qc-build-plan --plan-schedule-products --plan-pack-products \
// RUN:     --plan-chain-nests | FileCheck %s

!rows = tensor<2x?x8xf32, #qc.dims<n>>
!columns = tensor<2x8x?xf32, #qc.dims<n>>
!scores = tensor<2x?x?xf32, #qc.dims<n, n>>

// CHECK-LABEL: "attention"
// CHECK-NOT:     plan.alloc <{{.*}}n * n>
// CHECK:         plan.chain <2> x <n> by 48 {
// CHECK-COUNT-2:   plan.row_buffer <4 * n>
// CHECK:           plan.tiled_product
// CHECK:           plan.softmax
// CHECK:           plan.tiled_product
func.func @main(%q: !rows {qc.name = "attention"}, %k: !columns, %v: !rows) -> !rows
    attributes {qc.target = "x86-avx2"} {
  %0 = qc.batch_matmul %q, %k : !rows, !columns -> !scores
  %1 = qc.softmax %0 : !scores
  %2 = qc.batch_matmul %1, %v : !scores, !rows -> !rows
  return %2 : !rows
}

// -----

!rows = tensor<2x?x8xf32, #qc.dims<n>>
!columns = tensor<2x8x?xf32, #qc.dims<n>>
!scores = tensor<2x?x?xf32, #qc.dims<n, n>>

// CHECK-LABEL: "negative_by_columns"
// CHECK-NOT:     plan.chain
func.func @main(%q: !rows {qc.name = "negative_by_columns"}, %k: !columns, %v: !rows) -> !rows
    attributes {qc.target = "x86-avx2"} {
  %0 = qc.batch_matmul %q, %k : !rows, !columns -> !scores
  %1 = qc.transpose %0 [0, 2, 1] : !scores -> !scores
  %2 = qc.softmax %1 : !scores
  %3 = qc.batch_matmul %2, %v : !scores, !rows -> !rows
  return %3 : !rows
}

// -----

!rows = tensor<2x?x8xf32, #qc.dims<n>>
!columns = tensor<2x8x?xf32, #qc.dims<n>>
!scores = tensor<2x?x?xf32, #qc.dims<n, n>>

// CHECK-LABEL: "negative_read_later"
// CHECK-NOT:     plan.chain
func.func @main(%q: !rows {qc.name = "negative_read_later"}, %k: !columns, %v: !rows)
    -> (!rows, !scores) attributes {qc.target = "x86-avx2"} {
  %0 = qc.batch_matmul %q, %k : !rows, !columns -> !scores
  %1 = qc.softmax %0 : !scores
  %2 = qc.batch_matmul %1, %v : !scores, !rows -> !rows
  %3 = qc.softmax %1 : !scores
  return %2, %3 : !rows, !scores
}
