// RUN: quant-opt %s --qc-share-matrices | FileCheck %s

!rows = tensor<?x5x4xf32, #qc.dims<2 * n>>
!repeated = tensor<?x2x3x4xf32, #qc.dims<n>>
!merged = tensor<?x3x4xf32, #qc.dims<2 * n>>
!columns = tensor<?x4x3xf32, #qc.dims<2 * n>>
!result = tensor<?x5x3xf32, #qc.dims<2 * n>>

// CHECK-LABEL: func @merged_with_heads(
// CHECK-DAG:     %[[KEYS:.+]] = qc.transpose %{{.+}} [0, 1, 3, 2] : tensor<1x2x3x4xf32>
// CHECK-DAG:     %[[ROWS:.+]] = qc.reshape %arg0 {{.+}} -> tensor<?x2x5x4xf32
// CHECK:         %[[REPEATED:.+]] = qc.broadcast %[[KEYS]]
// CHECK:         %[[PRODUCT:.+]] = qc.batch_matmul %[[ROWS]], %[[REPEATED]]
// CHECK:         qc.reshape %[[PRODUCT]] {{.+}} -> tensor<?x5x3xf32
func.func @merged_with_heads(%x: !rows) -> !result {
  %keys = qc.constant dense<1.5> : tensor<1x2x3x4xf32>
  %0 = qc.broadcast %keys : tensor<1x2x3x4xf32> -> !repeated
  %1 = qc.reshape %0 : !repeated -> !merged
  %2 = qc.transpose %1 [0, 2, 1] : !merged -> !columns
  %3 = qc.batch_matmul %x, %2 : !rows, !columns -> !result
  return %3 : !result
}

// CHECK-LABEL: func @negative_other_matrices(
// CHECK:         qc.batch_matmul %arg0
func.func @negative_other_matrices(%x: !rows) -> !result {
  %keys = qc.constant dense<1.5> : tensor<1x2x3x4xf32>
  %0 = qc.broadcast %keys : tensor<1x2x3x4xf32> -> !repeated
  %1 = qc.reshape %0 : !repeated -> !columns
  %2 = qc.batch_matmul %x, %1 : !rows, !columns -> !result
  return %2 : !result
}
