// RUN: quant-opt %s --qc-unroll-pools --canonicalize | FileCheck %s

// CHECK-LABEL: func @two_by_two(
// CHECK-NOT:     qc.reduce_max
// CHECK-COUNT-3: qc.max
// CHECK-NEXT:    return
func.func @two_by_two(%x: tensor<8x8x16xf32>) -> tensor<4x4x1x16xf32> {
  %0 = qc.window %x axis 0 step 2 dilation 1 : tensor<8x8x16xf32> -> tensor<4x2x8x16xf32>
  %1 = qc.reduce_max %0 axis 1 : tensor<4x2x8x16xf32> -> tensor<4x1x8x16xf32>
  %2 = qc.reshape %1 : tensor<4x1x8x16xf32> -> tensor<4x8x16xf32>
  %3 = qc.window %2 axis 1 step 2 dilation 1 : tensor<4x8x16xf32> -> tensor<4x4x2x16xf32>
  %4 = qc.reduce_max %3 axis 2 : tensor<4x4x2x16xf32> -> tensor<4x4x1x16xf32>
  return %4 : tensor<4x4x1x16xf32>
}

// The last addition is that of the zero from which a sum starts.
// CHECK-LABEL: func @sum_of_three(
// CHECK-NOT:     qc.sum
// CHECK-COUNT-3: qc.add
// CHECK-NOT:     qc.sum
func.func @sum_of_three(%x: tensor<8x16xf32>) -> tensor<6x1x16xf32> {
  %0 = qc.window %x axis 0 step 1 dilation 1 : tensor<8x16xf32> -> tensor<6x3x16xf32>
  %1 = qc.sum %0 axis 1 : tensor<6x3x16xf32> -> tensor<6x1x16xf32>
  return %1 : tensor<6x1x16xf32>
}

// CHECK-LABEL: func @negative_large_window(
// CHECK:         qc.reduce_max
func.func @negative_large_window(%x: tensor<20x16xf32>) -> tensor<8x1x16xf32> {
  %0 = qc.window %x axis 0 step 1 dilation 1 : tensor<20x16xf32> -> tensor<8x13x16xf32>
  %1 = qc.reduce_max %0 axis 1 : tensor<8x13x16xf32> -> tensor<8x1x16xf32>
  return %1 : tensor<8x1x16xf32>
}
