// RUN: quant-opt %s --qc-take-last-row | FileCheck %s

!hidden = tensor<?x4xf32, #qc.dims<n>>
!logits = tensor<?x6xf32, #qc.dims<n>>
!batched = tensor<1x?x6xf32, #qc.dims<n>>

// The slice passes a reshape, an op that it reaches on two paths, and the product. It stops there.
// CHECK-LABEL: func @above_the_product(
// CHECK:         %[[HIDDEN:.+]] = qc.layer_norm {{.+}} : tensor<?x4xf32, #qc.dims<n>>
// CHECK:         %[[ROW:.+]] = qc.slice %[[HIDDEN]] axis 0 from <n - 1>
// CHECK:         %[[RAW:.+]] = qc.dense %[[ROW]], {{.+}} -> tensor<1x6xf32>
// CHECK:         %[[TOP:.+]] = qc.reduce_max %[[RAW]] axis 1
// CHECK:         %[[SHIFTED:.+]] = qc.sub %[[RAW]], %[[TOP]]
// CHECK:         %[[LAST:.+]] = qc.reshape %[[SHIFTED]] : tensor<1x6xf32> -> tensor<1x1x6xf32>
// CHECK:         return %[[LAST]]
func.func @above_the_product(%x: !hidden, %w: tensor<6x4xf32>) -> tensor<1x1x6xf32> {
  %hidden = qc.layer_norm %x epsilon 1.0e-5 : !hidden
  %raw = qc.dense %hidden, %w : !hidden, tensor<6x4xf32> -> !logits
  %top = qc.reduce_max %raw axis 1 : !logits -> tensor<?x1xf32, #qc.dims<n>>
  %shifted = qc.sub %raw, %top : !logits, tensor<?x1xf32, #qc.dims<n>> -> !logits
  %batched = qc.reshape %shifted : !logits -> !batched
  %last = qc.slice %batched axis 1 from <n - 1> step 1 : !batched -> tensor<1x1x6xf32>
  return %last : tensor<1x1x6xf32>
}

// CHECK-LABEL: func @zero_point_of_each_row(
// CHECK-SAME:    %[[X:[^:]+]]: {{[^%]+}}%[[ZEROS:[^:]+]]:
// CHECK:         %[[ROW:.+]] = qc.slice %[[X]] axis 0
// CHECK:         %[[ZERO:.+]] = qc.slice %[[ZEROS]] axis 0
// CHECK:         qc.dense %[[ROW]], %{{.+}} zero_points %[[ZERO]], {{.+}} -> tensor<1x6xi32>
func.func @zero_point_of_each_row(%x: tensor<3x4xui8>, %zeros: tensor<3x1xui8>,
                                  %w: tensor<6x4xi8>, %zero: tensor<i8>) -> tensor<1x6xi32> {
  %sums = qc.dense %x, %w zero_points %zeros, %zero
      : tensor<3x4xui8>, tensor<6x4xi8>, tensor<3x1xui8>, tensor<i8> -> tensor<3x6xi32>
  %last = qc.slice %sums axis 0 from <2> step 1 : tensor<3x6xi32> -> tensor<1x6xi32>
  return %last : tensor<1x6xi32>
}

// CHECK-LABEL: func @negative_mixes_the_rows(
// CHECK:         %[[SUMS:.+]] = qc.running_sum
// CHECK:         qc.slice %[[SUMS]]
func.func @negative_mixes_the_rows(%x: !hidden) -> tensor<1x4xf32> {
  %sums = qc.running_sum %x axis 0 : !hidden
  %last = qc.slice %sums axis 0 from <n - 1> step 1 : !hidden -> tensor<1x4xf32>
  return %last : tensor<1x4xf32>
}

// CHECK-LABEL: func @negative_all_rows_are_used(
// CHECK:         %[[ALL:.+]] = qc.neg
// CHECK:         qc.slice %[[ALL]]
func.func @negative_all_rows_are_used(%x: !hidden) -> (tensor<1x4xf32>, !hidden) {
  %all = qc.neg %x : !hidden
  %last = qc.slice %all axis 0 from <n - 1> step 1 : !hidden -> tensor<1x4xf32>
  return %last, %all : tensor<1x4xf32>, !hidden
}

// CHECK-LABEL: func @negative_broadcast_of_an_open_size(
// CHECK:         %[[WIDE:.+]] = qc.broadcast
// CHECK:         qc.slice %[[WIDE]]
func.func @negative_broadcast_of_an_open_size(%x: !hidden) -> tensor<1x4xf32> {
  %wide = qc.broadcast %x : !hidden -> tensor<5x4xf32>
  %last = qc.slice %wide axis 0 from <4> step 1 : tensor<5x4xf32> -> tensor<1x4xf32>
  return %last : tensor<1x4xf32>
}

// CHECK-LABEL: func @negative_op_without_an_axis_map(
// CHECK:         %[[FOUND:.+]] = qc.find
// CHECK:         qc.slice %[[FOUND]]
func.func @negative_op_without_an_axis_map(%x: tensor<4xi1>) -> tensor<1xi64> {
  %found = qc.find %x : tensor<4xi1> -> tensor<4xi64>
  %last = qc.slice %found axis 0 from <3> step 1 : tensor<4xi64> -> tensor<1xi64>
  return %last : tensor<1xi64>
}

// CHECK-LABEL: func @first_row_passes_all_products(
// CHECK-SAME:    %[[X:[^:]+]]:
// CHECK:         %[[ROW:.+]] = qc.slice %[[X]] axis 0 from <0>
// CHECK:         %[[WIDE:.+]] = qc.dense %[[ROW]]
// CHECK:         %[[FIRST:.+]] = qc.dense %[[WIDE]], {{.+}} -> tensor<1x4xf32>
// CHECK:         return %[[FIRST]]
func.func @first_row_passes_all_products(%x: !hidden, %up: tensor<6x4xf32>, %down: tensor<4x6xf32>)
    -> tensor<1x4xf32> {
  %wide = qc.dense %x, %up : !hidden, tensor<6x4xf32> -> !logits
  %narrow = qc.dense %wide, %down : !logits, tensor<4x6xf32> -> !hidden
  %first = qc.slice %narrow axis 0 from <0> step 1 : !hidden -> tensor<1x4xf32>
  return %first : tensor<1x4xf32>
}

// CHECK-LABEL: func @negative_first_and_last_row(
// CHECK:         %[[ALL:.+]] = qc.neg
// CHECK:         qc.slice %[[ALL]]
// CHECK:         qc.slice %[[ALL]]
func.func @negative_first_and_last_row(%x: !hidden) -> (tensor<1x4xf32>, tensor<1x4xf32>) {
  %all = qc.neg %x : !hidden
  %first = qc.slice %all axis 0 from <0> step 1 : !hidden -> tensor<1x4xf32>
  %last = qc.slice %all axis 0 from <n - 1> step 1 : !hidden -> tensor<1x4xf32>
  return %first, %last : tensor<1x4xf32>, tensor<1x4xf32>
}
