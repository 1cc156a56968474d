// RUN: quant-opt %s --qc-skip-padded-taps | FileCheck %s

// The outer taps each reach two of the eight results.
// CHECK-LABEL: func @wide_dilation(
// CHECK:         %[[FIRST:.+]] = qc.slice %arg0 axis 1 from <0> {{.+}} -> tensor<1x2x64xf32>
// CHECK:         qc.dense %[[FIRST]],
// CHECK:         %[[LAST:.+]] = qc.slice %arg0 axis 1 from <6> {{.+}} -> tensor<1x2x64xf32>
// CHECK:         qc.dense %[[LAST]],
// CHECK:         %[[OUTER:.+]] = qc.add
// CHECK:         %[[MIDDLE:.+]] = qc.dense {{.+}} -> tensor<1x8x4xf32>
// CHECK:         qc.add %[[OUTER]], %[[MIDDLE]]
func.func @wide_dilation(%x: tensor<1x8x64xf32>) -> tensor<1x8x4xf32> {
  %zero = qc.constant dense<0.0> : tensor<f32>
  %w = qc.constant dense<0.5> : tensor<4x3x64xf32>
  %padded = "qc.pad"(%x, %zero) {before = #qc.dims<0, 6, 0>}
      : (tensor<1x8x64xf32>, tensor<f32>) -> tensor<1x20x64xf32>
  %y = qc.conv %padded, %w steps [1] dilations [6]
      : tensor<1x20x64xf32>, tensor<4x3x64xf32> -> tensor<1x8x4xf32>
  return %y : tensor<1x8x4xf32>
}

// CHECK-LABEL: func @negative_padding_counts(
// CHECK:         qc.conv
func.func @negative_padding_counts(%x: tensor<1x8x64xf32>) -> tensor<1x8x4xf32> {
  %one = qc.constant dense<1.0> : tensor<f32>
  %w = qc.constant dense<0.5> : tensor<4x3x64xf32>
  %padded = "qc.pad"(%x, %one) {before = #qc.dims<0, 6, 0>}
      : (tensor<1x8x64xf32>, tensor<f32>) -> tensor<1x20x64xf32>
  %y = qc.conv %padded, %w steps [1] dilations [6]
      : tensor<1x20x64xf32>, tensor<4x3x64xf32> -> tensor<1x8x4xf32>
  return %y : tensor<1x8x4xf32>
}
