// RUN: quant-opt %s --qc-sink-transposes --split-input-file | FileCheck %s

// CHECK-LABEL: func @meets_its_inverse(
// CHECK-NOT:     qc.transpose
// CHECK:         qc.add {{.+}} : tensor<1x5x3xf32>, tensor<3xf32>
// CHECK:         qc.sum {{.+}} axis 1
// CHECK:         qc.pad {{.+}} before <0, 2, 0>
// CHECK-NOT:     qc.transpose
func.func @meets_its_inverse(%x: tensor<1x5x3xf32>, %bias: tensor<3x1xf32>, %fill: tensor<f32>)
    -> tensor<1x3x3xf32> {
  %first = qc.transpose %x [0, 2, 1] : tensor<1x5x3xf32> -> tensor<1x3x5xf32>
  %biased = qc.add %first, %bias : tensor<1x3x5xf32>, tensor<3x1xf32> -> tensor<1x3x5xf32>
  %total = qc.sum %biased axis 2 : tensor<1x3x5xf32> -> tensor<1x3x1xf32>
  %padded = qc.pad %total, %fill before <0, 0, 2>
      : tensor<1x3x1xf32>, tensor<f32> -> tensor<1x3x3xf32>
  %last = qc.transpose %padded [0, 2, 1] : tensor<1x3x3xf32> -> tensor<1x3x3xf32>
  return %last : tensor<1x3x3xf32>
}

// -----

// CHECK-LABEL: func @scales_keep_their_axis(
// CHECK:         qc.dequantize {{.+}} axis 1
// CHECK:         qc.transpose
func.func @scales_keep_their_axis(%x: tensor<2x2xi8>, %s: tensor<2xf32>, %z: tensor<i8>)
    -> tensor<2x2xf32> {
  %t = qc.transpose %x [1, 0] : tensor<2x2xi8> -> tensor<2x2xi8>
  %y = qc.dequantize %t, %s, %z axis 0 : tensor<2x2xi8>, tensor<2xf32>, tensor<i8> -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

// -----

// CHECK-LABEL: func @negative_other_operand_is_as_large(
// CHECK:         %[[T:.+]] = qc.transpose
// CHECK:         qc.add %[[T]]
func.func @negative_other_operand_is_as_large(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %t = qc.transpose %x [1, 0] : tensor<2x2xf32> -> tensor<2x2xf32>
  %y = qc.add %t, %x : tensor<2x2xf32>, tensor<2x2xf32> -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

// -----

// CHECK-LABEL: func @negative_last_axis_stays(
// CHECK:         %[[T:.+]] = qc.transpose
// CHECK:         qc.exp %[[T]]
func.func @negative_last_axis_stays(%x: tensor<2x2x2xf32>) -> tensor<2x2x2xf32> {
  %t = qc.transpose %x [1, 0, 2] : tensor<2x2x2xf32> -> tensor<2x2x2xf32>
  %y = qc.exp %t : tensor<2x2x2xf32>
  return %y : tensor<2x2x2xf32>
}

// -----

// CHECK-LABEL: func @gather_along_one_axis(
// CHECK:         %[[ROWS:.+]] = qc.gather {{.+}} axis 0
// CHECK:         qc.transpose %[[ROWS]]
func.func @gather_along_one_axis(%x: tensor<3x8xf32>, %at: tensor<2xi64>) -> tensor<8x2xf32> {
  %t = qc.transpose %x [1, 0] : tensor<3x8xf32> -> tensor<8x3xf32>
  %y = qc.gather %t, %at axis 1 : tensor<8x3xf32>, tensor<2xi64> -> tensor<8x2xf32>
  return %y : tensor<8x2xf32>
}

// -----

// CHECK-LABEL: func @negative_padding_of_a_convolution(
// CHECK:         %[[T:.+]] = qc.transpose
// CHECK:         qc.pad %[[T]]
func.func @negative_padding_of_a_convolution(%x: tensor<1x8x4xf32>, %fill: tensor<f32>,
                                             %w: tensor<2x3x8xf32>) -> tensor<1x4x2xf32> {
  %t = qc.transpose %x [0, 2, 1] : tensor<1x8x4xf32> -> tensor<1x4x8xf32>
  %p = qc.pad %t, %fill before <0, 1, 0> : tensor<1x4x8xf32>, tensor<f32> -> tensor<1x6x8xf32>
  %y = qc.conv %p, %w steps [1] dilations [1] : tensor<1x6x8xf32>, tensor<2x3x8xf32> -> tensor<1x4x2xf32>
  return %y : tensor<1x4x2xf32>
}

// -----

// CHECK-LABEL: func @tokens_become_a_map(
// CHECK-NEXT:    qc.reshape {{.+}} -> tensor<2x3x4x5xf32>
// CHECK-NEXT:    qc.exp
// CHECK-NEXT:    qc.transpose {{.+}} [0, 3, 1, 2]
func.func @tokens_become_a_map(%x: tensor<2x12x5xf32>) -> tensor<2x5x3x4xf32> {
  %t = qc.transpose %x [0, 2, 1] : tensor<2x12x5xf32> -> tensor<2x5x12xf32>
  %map = qc.reshape %t : tensor<2x5x12xf32> -> tensor<2x5x3x4xf32>
  %y = qc.exp %map : tensor<2x5x3x4xf32>
  return %y : tensor<2x5x3x4xf32>
}

// -----

// CHECK-LABEL: func @negative_splits_another_axis(
// CHECK-NEXT:    qc.transpose
// CHECK-NEXT:    qc.reshape
func.func @negative_splits_another_axis(%x: tensor<5x12xf32>) -> tensor<3x4x5xf32> {
  %t = qc.transpose %x [1, 0] : tensor<5x12xf32> -> tensor<12x5xf32>
  %y = qc.reshape %t : tensor<12x5xf32> -> tensor<3x4x5xf32>
  return %y : tensor<3x4x5xf32>
}
