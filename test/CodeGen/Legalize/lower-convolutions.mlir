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

// CHECK-LABEL: func @depthwise_kernel(
// CHECK:         %[[SUMS:.+]] = qc.conv
// CHECK-NEXT:    return %[[SUMS]]
func.func @depthwise_kernel(%x: tensor<1x9x8xui8>, %zero: tensor<ui8>) -> tensor<1x7x8xi32> {
  %w = qc.constant dense<3> : tensor<8x3x1xi8>
  %none = qc.constant dense<0> : tensor<i8>
  %y = "qc.conv"(%x, %w, %zero, %none) {steps = array<i64: 1>, dilations = array<i64: 1>}
      : (tensor<1x9x8xui8>, tensor<8x3x1xi8>, tensor<ui8>, tensor<i8>) -> tensor<1x7x8xi32>
  return %y : tensor<1x7x8xi32>
}

// CHECK-LABEL: func @two_results_for_each_channel(
// CHECK:         qc.broadcast {{.+}} -> tensor<1x9x4x2xf32>
// CHECK:         qc.conv {{.+}} : tensor<1x9x8xf32>, tensor<8x3x1xf32>
func.func @two_results_for_each_channel(%x: tensor<1x9x4xf32>) -> tensor<1x7x8xf32> {
  %w = qc.constant dense<3.0> : tensor<8x3x1xf32>
  %y = qc.conv %x, %w steps [1] dilations [1] : tensor<1x9x4xf32>, tensor<8x3x1xf32> -> tensor<1x7x8xf32>
  return %y : tensor<1x7x8xf32>
}

// Each group has its own zero point where the other one's channel is.
// CHECK-LABEL: func @joined_groups(
// CHECK:         qc.constant dense<{{\[\[\[}}1, 8]], {{\[\[}}2, 8]], {{\[\[}}9, 3]], {{\[\[}}9, 4]]]>
// CHECK:         qc.dense
func.func @joined_groups(%x: tensor<1x9x2xui8>, %z: tensor<ui8>) -> tensor<1x9x4xi32> {
  %w = qc.constant dense<[[[1]], [[2]], [[3]], [[4]]]> : tensor<4x1x1xi8>
  %wz = qc.constant dense<[8, 8, 9, 9]> : tensor<4xi8>
  %y = qc.conv %x, %w zero_points %z, %wz steps [1] dilations [1]
      : tensor<1x9x2xui8>, tensor<4x1x1xi8>, tensor<ui8>, tensor<4xi8> -> tensor<1x9x4xi32>
  return %y : tensor<1x9x4xi32>
}

// CHECK-LABEL: func @narrow_groups_of_floats(
// CHECK:         %[[SUMS:.+]] = qc.conv
// CHECK-NEXT:    return %[[SUMS]]
func.func @narrow_groups_of_floats(%x: tensor<1x9x8xf32>) -> tensor<1x7x8xf32> {
  %w = qc.constant dense<1.0> : tensor<8x3x4xf32>
  %y = qc.conv %x, %w steps [1] dilations [1] : tensor<1x9x8xf32>, tensor<8x3x4xf32> -> tensor<1x7x8xf32>
  return %y : tensor<1x7x8xf32>
}

// CHECK-LABEL: func @planes(
// CHECK-SAME:    %[[X:[^:]+]]:
// CHECK:         qc.transpose %[[X]] [0, 2, 1]
// CHECK-COUNT-2: qc.mul_add {{.+}} -> tensor<1x3x2x20xf32>
// CHECK-NOT:     qc.conv
func.func @planes(%x: tensor<1x21x3xf32>) -> tensor<1x20x6xf32> {
  %w = qc.constant dense<1.0> : tensor<6x2x1xf32>
  %y = qc.conv %x, %w steps [1] dilations [1] : tensor<1x21x3xf32>, tensor<6x2x1xf32> -> tensor<1x20x6xf32>
  return %y : tensor<1x20x6xf32>
}

// CHECK-LABEL: func @negative_planes_of_short_lines(
// CHECK:         qc.dense
func.func @negative_planes_of_short_lines(%x: tensor<1x9x1xf32>) -> tensor<1x8x2xf32> {
  %w = qc.constant dense<1.0> : tensor<2x2x1xf32>
  %y = qc.conv %x, %w steps [1] dilations [1] : tensor<1x9x1xf32>, tensor<2x2x1xf32> -> tensor<1x8x2xf32>
  return %y : tensor<1x8x2xf32>
}
