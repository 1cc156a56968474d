// RUN: quant-opt %s --qc-fix-dense-axes | FileCheck %s
// RUN: quant-opt %s --qc-optimize | FileCheck %s

// CHECK-LABEL: func @wide_weight(
// CHECK:         %[[ACC:.+]] = qc.dense
// CHECK:         %[[SUM:.+]] = qc.bias_add %[[ACC]], %{{.+}} axis 2
// CHECK:         qc.requantize %[[SUM]], %{{.+}} axis 2
func.func @wide_weight(%x: tensor<1x384x384xui8>, %w: tensor<512x384xi8>, %b: tensor<512xi32>,
                       %s: tensor<512xf32>) -> tensor<1x384x512xf32> {
  %acc = qc.dense %x, %w : tensor<1x384x384xui8>, tensor<512x384xi8> -> tensor<1x384x512xi32>
  %sum = qc.bias_add %acc, %b axis 1 : tensor<1x384x512xi32>, tensor<512xi32>
  %y = qc.requantize %sum, %s axis 1 : tensor<1x384x512xi32>, tensor<512xf32> -> tensor<1x384x512xf32>
  return %y : tensor<1x384x512xf32>
}

// Axis 1 has the bias's size too, so only the producer tells the axes apart.
// CHECK-LABEL: func @square_weight(
// CHECK:         qc.bias_add {{.+}} axis 2
// CHECK:         qc.requantize {{.+}} axis 2
func.func @square_weight(%x: tensor<1x384x384xui8>, %w: tensor<384x384xi8>, %b: tensor<384xi32>,
                         %s: tensor<384xf32>) -> tensor<1x384x384xf32> {
  %acc = qc.dense %x, %w : tensor<1x384x384xui8>, tensor<384x384xi8> -> tensor<1x384x384xi32>
  %sum = qc.bias_add %acc, %b axis 1 : tensor<1x384x384xi32>, tensor<384xi32>
  %y = qc.requantize %sum, %s axis 1 : tensor<1x384x384xi32>, tensor<384xf32> -> tensor<1x384x384xf32>
  return %y : tensor<1x384x384xf32>
}

// CHECK-LABEL: func @batch_3_with_unset_axes(
// CHECK:         qc.requantize {{.+}} axis 2
// CHECK:         qc.bias_add {{.+}} axis 2
func.func @batch_3_with_unset_axes(%x: tensor<3x384x384xui8>, %w: tensor<512x384xi8>,
                                   %s: tensor<512xf32>, %b: tensor<512xf32>) -> tensor<3x384x512xf32> {
  %acc = qc.dense %x, %w : tensor<3x384x384xui8>, tensor<512x384xi8> -> tensor<3x384x512xi32>
  %real = qc.requantize %acc, %s : tensor<3x384x512xi32>, tensor<512xf32> -> tensor<3x384x512xf32>
  %y = qc.bias_add %real, %b : tensor<3x384x512xf32>, tensor<512xf32>
  return %y : tensor<3x384x512xf32>
}

// CHECK-LABEL: func @negative_not_a_product(
// CHECK:         qc.bias_add {{.+}} axis 1
func.func @negative_not_a_product(%x: tensor<1x4x4xi32>, %b: tensor<4xi32>) -> tensor<1x4x4xi32> {
  %y = qc.bias_add %x, %b axis 1 : tensor<1x4x4xi32>, tensor<4xi32>
  return %y : tensor<1x4x4xi32>
}

// CHECK-LABEL: func @negative_not_per_channel(
// CHECK:         qc.bias_add {{.+}} axis 1
// CHECK-NEXT:    qc.requantize %{{[^ ]+}}, %{{[^ ]+}} :
func.func @negative_not_per_channel(%x: tensor<1x3x8xui8>, %w: tensor<4x8xi8>, %per_token: tensor<3xi32>,
                                    %s: tensor<f32>) -> tensor<1x3x4xf32> {
  %acc = qc.dense %x, %w : tensor<1x3x8xui8>, tensor<4x8xi8> -> tensor<1x3x4xi32>
  %sum = qc.bias_add %acc, %per_token axis 1 : tensor<1x3x4xi32>, tensor<3xi32>
  %y = qc.requantize %sum, %s : tensor<1x3x4xi32>, tensor<f32> -> tensor<1x3x4xf32>
  return %y : tensor<1x3x4xf32>
}
