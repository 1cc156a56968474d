// Both tools show what the plan's passes chose, and neither does so unasked.

// RUN: quant-opt %s --qc-legalize=targets=x86-avx2,x86-avx512vnni --qc-plan --mlir-pass-statistics \
// RUN:     -o %t.mlir 2>&1 | FileCheck %s --check-prefix=COUNTS
// RUN: quantc compile %s --target x86-avx2,x86-avx512vnni --emit kernels --mlir-pass-statistics \
// RUN:     -o %t.mlir 2>&1 | FileCheck %s --check-prefix=COUNTS
// RUN: quant-opt %s --qc-legalize=targets=x86-avx2 --qc-plan '--remarks-filter=plan-.*' \
// RUN:     -o %t.mlir 2>&1 | FileCheck %s --check-prefix=LOG
// RUN: quantc compile %s --target x86-avx2 --emit kernels '--remarks-filter=plan-.*' \
// RUN:     -o %t.mlir 2>&1 | FileCheck %s --check-prefix=LOG
// RUN: quantc compile %s --target x86-avx2 --emit kernels -o %t.mlir 2>&1 \
// RUN:     | FileCheck %s --check-prefix=QUIET --allow-empty

// COUNTS:      Pass statistics report
// COUNTS-DAG:  plan-schedule-products
// COUNTS-DAG:    (S) 4 direct
// COUNTS-DAG:    (S) 2 im2col
// COUNTS-DAG:  plan-chain-nests
// COUNTS-DAG:    (S) 2 attention
// COUNTS-DAG:  plan-group-dispatches
// COUNTS-DAG:    (S) {{[0-9]+}} joined

// LOG: remark: {{.*}}direct | Category:plan-schedule-products | Function=x86-avx2 |
// LOG-SAME: each row is contiguous{{.+}}M = n, N = n, K = 8; tiles of 6 x 16
// LOG: remark: {{.*}}im2col {{.+}}not direct, as a row is not contiguous
// LOG: remark: {{.*}}attention | Category:plan-chain-nests {{.+}}3 nests
// LOG: remark: {{.*}}joined | Category:plan-group-dispatches {{.+}}does not depend on the group before it

// QUIET-NOT: {{remark|plan-}}

!rows = tensor<?x8xf32, #qc.dims<n>>
!columns = tensor<8x?xf32, #qc.dims<n>>
!scores = tensor<?x?xf32, #qc.dims<n, n>>

func.func @main(%q: !rows, %k: !columns, %v: !rows) -> (!rows, !rows) {
  %0 = qc.batch_matmul %q, %k : !rows, !columns -> !scores
  %1 = qc.softmax %0 : !scores
  %2 = qc.batch_matmul %1, %v : !scores, !rows -> !rows
  %w = qc.constant dense<2.0> : tensor<8x8xf32>
  %3 = qc.transpose %k [1, 0] : !columns -> !rows
  %4 = qc.dense %3, %w : !rows, tensor<8x8xf32> -> !rows
  return %2, %4 : !rows, !rows
}
