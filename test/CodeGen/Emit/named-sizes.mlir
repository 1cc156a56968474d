// RUN: quant-opt %s --qc-legalize=targets=x86-avx2 --qc-plan --plan-emit-kernels | FileCheck %s

// A count of tasks names the height of a row block, and does not spell it out.
// CHECK: plan.named_size "[[TILE:#tile_rows.0]]" = <max(1, floordiv(
// CHECK: plan.named_size "[[BLOCK:#block_rows.0]]" = <{{.*}}"[[TILE]]"
// CHECK: "chain: {{.+}} launch <tasks = <2 * floordiv(n + "[[BLOCK]]" - 1, "[[BLOCK]]")>,

!rows = tensor<2x?x8xf32, #qc.dims<n>>
!columns = tensor<2x8x?xf32, #qc.dims<n>>
!scores = tensor<2x?x?xf32, #qc.dims<n, n>>

func.func @main(%q: !rows, %k: !columns, %v: !rows) -> !rows {
  %0 = qc.batch_matmul %q, %k : !rows, !columns -> !scores
  %1 = qc.softmax %0 : !scores
  %2 = qc.batch_matmul %1, %v : !scores, !rows -> !rows
  return %2 : !rows
}
