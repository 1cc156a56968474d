// RUN: quant-opt %s --loop-invariant-code-motion | FileCheck %s

// The loop may never be entered, so an op that can fail a run must stay inside it.
// CHECK-LABEL: func @main(
// CHECK-NEXT:    qc.exp
// CHECK-NEXT:    qc.slice {{.+}} : tensor<9x4xf32>
// CHECK-NEXT:    scf.for
// CHECK-NEXT:      qc.gather
// CHECK-NEXT:      qc.scatter
// CHECK-NEXT:      qc.slice
// CHECK-NEXT:      qc.reshape
// CHECK-NEXT:      qc.broadcast
// CHECK-NEXT:      qc.top_k
func.func @main(%table: tensor<9x4xf32>, %ids: tensor<2xi64>, %open: tensor<?xf32, #qc.dims<n>>,
                %begin: index, %end: index) {
  scf.for %i = %begin to %end step %end {
    %0 = qc.exp %table : tensor<9x4xf32>
    %1 = qc.slice %table axis 0 from <0> step 1 : tensor<9x4xf32> -> tensor<2x4xf32>
    %2 = qc.gather %table, %ids axis 0 : tensor<9x4xf32>, tensor<2xi64> -> tensor<2x4xf32>
    %3 = qc.scatter add %table, %ids, %1 : tensor<9x4xf32>, tensor<2xi64>, tensor<2x4xf32>
    %4 = qc.slice %open axis 0 from <0> step 1 : tensor<?xf32, #qc.dims<n>> -> tensor<4xf32>
    %5 = qc.reshape %open : tensor<?xf32, #qc.dims<n>> -> tensor<2x2xf32>
    %6 = qc.broadcast %open : tensor<?xf32, #qc.dims<n>> -> tensor<4xf32>
    %7 = qc.top_k %open : tensor<?xf32, #qc.dims<n>> -> tensor<4xi64>
  }
  return
}
