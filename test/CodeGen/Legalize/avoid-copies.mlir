// RUN: quant-opt %s --qc-avoid-copies | FileCheck %s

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

// CHECK-LABEL: func @true_for_each_query(
// CHECK:         %[[BIAS:.+]] = qc.select %arg0, {{.+}} -> tensor<1x9xf32>
// CHECK-NEXT:    %[[REPEATED:.+]] = qc.broadcast %[[BIAS]]
// CHECK-NEXT:    return %[[REPEATED]]
func.func @true_for_each_query(%keys: tensor<1x9xi1>, %seen: tensor<1xf32>, %hidden: tensor<1xf32>)
    -> tensor<?x9xf32, #qc.dims<n>> {
  %zero = qc.constant dense<0> : tensor<i64>
  %0 = qc.iota : tensor<?xi64, #qc.dims<n>>
  %1 = qc.reshape %0 : tensor<?xi64, #qc.dims<n>> -> tensor<?x1xi64, #qc.dims<n>>
  %2 = qc.compare le %zero, %1 : tensor<i64>, tensor<?x1xi64, #qc.dims<n>> -> tensor<?x1xi1, #qc.dims<n>>
  %3 = qc.and %2, %keys : tensor<?x1xi1, #qc.dims<n>>, tensor<1x9xi1> -> tensor<?x9xi1, #qc.dims<n>>
  %4 = qc.select %3, %seen, %hidden : tensor<?x9xi1, #qc.dims<n>>, tensor<1xf32>, tensor<1xf32> -> tensor<?x9xf32, #qc.dims<n>>
  return %4 : tensor<?x9xf32, #qc.dims<n>>
}

// CHECK-LABEL: func @negative_false_for_the_first_query(
// CHECK:         qc.and
func.func @negative_false_for_the_first_query(%keys: tensor<1x9xi1>) -> tensor<?x9xi1, #qc.dims<n>> {
  %zero = qc.constant dense<0> : tensor<i64>
  %0 = qc.iota : tensor<?xi64, #qc.dims<n>>
  %1 = qc.reshape %0 : tensor<?xi64, #qc.dims<n>> -> tensor<?x1xi64, #qc.dims<n>>
  %2 = qc.compare lt %zero, %1 : tensor<i64>, tensor<?x1xi64, #qc.dims<n>> -> tensor<?x1xi1, #qc.dims<n>>
  %3 = qc.and %2, %keys : tensor<?x1xi1, #qc.dims<n>>, tensor<1x9xi1> -> tensor<?x9xi1, #qc.dims<n>>
  return %3 : tensor<?x9xi1, #qc.dims<n>>
}

// CHECK-LABEL: func @rotated_halves(
// CHECK-DAG:     %[[SIGNS:.+]] = qc.constant dense<{{\[\[}}-1.000000e+00], [1.000000e+00]]>
// CHECK-DAG:     %[[HALVES:.+]] = qc.reshape %arg0 {{.+}} -> tensor<3x2x16xf32>
// CHECK-DAG:     %[[SWAPPED:.+]] = qc.slice %[[HALVES]] axis 1 from <1> step -1
// CHECK:         qc.mul %[[SWAPPED]], %[[SIGNS]]
// CHECK-NOT:     qc.concat
func.func @rotated_halves(%x: tensor<3x32xf32>) -> tensor<3x32xf32> {
  %0 = qc.slice %x axis 1 from <0> step 1 : tensor<3x32xf32> -> tensor<3x16xf32>
  %1 = qc.slice %x axis 1 from <16> step 1 : tensor<3x32xf32> -> tensor<3x16xf32>
  %2 = qc.neg %1 : tensor<3x16xf32>
  %3 = qc.concat %2, %0 axis 1 : tensor<3x16xf32>, tensor<3x16xf32> -> tensor<3x32xf32>
  return %3 : tensor<3x32xf32>
}

// CHECK-LABEL: func @negative_halves_in_order(
// CHECK:         qc.concat
func.func @negative_halves_in_order(%x: tensor<3x32xf32>) -> tensor<3x32xf32> {
  %0 = qc.slice %x axis 1 from <0> step 1 : tensor<3x32xf32> -> tensor<3x16xf32>
  %1 = qc.slice %x axis 1 from <16> step 1 : tensor<3x32xf32> -> tensor<3x16xf32>
  %2 = qc.neg %0 : tensor<3x16xf32>
  %3 = qc.concat %2, %1 axis 1 : tensor<3x16xf32>, tensor<3x16xf32> -> tensor<3x32xf32>
  return %3 : tensor<3x32xf32>
}
