// RUN: quant-opt %s --qc-quantize-dynamically --qc-form-integer-ops | FileCheck %s

// CHECK-LABEL: func @int8_weights(
// CHECK:         qc.reduce_max
// CHECK:         qc.dense {{.+}} -> tensor<4x2xi32>
func.func @int8_weights(%x: tensor<4x8xf32>, %s: tensor<f32>, %z: tensor<i8>) -> tensor<4x2xf32> {
  %bytes = qc.constant dense<3> : tensor<2x8xi8>
  %w = qc.dequantize %bytes, %s, %z : tensor<2x8xi8>, tensor<f32>, tensor<i8> -> tensor<2x8xf32>
  %y = qc.dense %x, %w : tensor<4x8xf32>, tensor<2x8xf32> -> tensor<4x2xf32>
  return %y : tensor<4x2xf32>
}

// CHECK-LABEL: func @negative_not_weights(
// CHECK-NOT:     qc.quantize
// CHECK:         qc.dense {{.+}} -> tensor<4x2xf32>
func.func @negative_not_weights(%x: tensor<4x8xf32>, %bytes: tensor<2x8xi8>, %s: tensor<f32>,
                                %z: tensor<i8>) -> tensor<4x2xf32> {
  %w = qc.dequantize %bytes, %s, %z : tensor<2x8xi8>, tensor<f32>, tensor<i8> -> tensor<2x8xf32>
  %y = qc.dense %x, %w : tensor<4x8xf32>, tensor<2x8xf32> -> tensor<4x2xf32>
  return %y : tensor<4x2xf32>
}
