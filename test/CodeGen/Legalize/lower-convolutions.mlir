// RUN: quant-opt %s --qc-lower-convolutions | FileCheck %s

// CHECK-LABEL: func @dense(
// CHECK:         qc.window %{{.+}} axis 1 step 2 dilation 1
// CHECK:         qc.dense {{.+}} : tensor<1x4x12xf32>, tensor<6x12xf32>
func.func @dense(%x: tensor<1x9x4xf32>, %w: tensor<6x3x4xf32>) -> tensor<1x4x6xf32> {
  %y = qc.conv %x, %w steps [2] dilations [1] : tensor<1x9x4xf32>, tensor<6x3x4xf32> -> tensor<1x4x6xf32>
  return %y : tensor<1x4x6xf32>
}

// CHECK-LABEL: func @grouped(
// CHECK:         qc.batch_matmul {{.+}} : tensor<2x1x4x6xf32>, tensor<2x1x6x3xf32>
func.func @grouped(%x: tensor<1x9x4xf32>, %w: tensor<6x3x2xf32>) -> tensor<1x4x6xf32> {
  %y = qc.conv %x, %w steps [2] dilations [1] : tensor<1x9x4xf32>, tensor<6x3x2xf32> -> tensor<1x4x6xf32>
  return %y : tensor<1x4x6xf32>
}

// CHECK-LABEL: func @depthwise(
// CHECK-COUNT-3: qc.mul_add
// CHECK-NEXT:    return
func.func @depthwise(%x: tensor<1x9x4xf32>, %w: tensor<4x3x1xf32>) -> tensor<1x4x4xf32> {
  %y = qc.conv %x, %w steps [2] dilations [1] : tensor<1x9x4xf32>, tensor<4x3x1xf32> -> tensor<1x4x4xf32>
  return %y : tensor<1x4x4xf32>
}
