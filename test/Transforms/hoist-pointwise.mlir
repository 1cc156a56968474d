// RUN: quant-opt %s --qc-hoist-pointwise | FileCheck %s

// CHECK-LABEL: func @chain_back_to_bytes(
// CHECK-NEXT:    qc.dequantize
// CHECK-NEXT:    qc.mul
// CHECK-NEXT:    qc.quantize
// CHECK-NEXT:    qc.transpose
func.func @chain_back_to_bytes(%x: tensor<2x3xi8>, %s: tensor<f32>, %z: tensor<i8>) -> tensor<3x2xi8> {
  %a = qc.transpose %x [1, 0] : tensor<2x3xi8> -> tensor<3x2xi8>
  %b = qc.dequantize %a, %s, %z : tensor<3x2xi8>, tensor<f32>, tensor<i8> -> tensor<3x2xf32>
  %c = qc.mul %s, %b : tensor<f32>, tensor<3x2xf32> -> tensor<3x2xf32>
  %y = qc.quantize %c, %s, %z : tensor<3x2xf32>, tensor<f32>, tensor<i8> -> tensor<3x2xi8>
  return %y : tensor<3x2xi8>
}

// CHECK-LABEL: func @above_a_broadcast(
// CHECK-NEXT:    qc.gather {{.+}} -> tensor<3xi8>
// CHECK-NEXT:    qc.cast
// CHECK-NEXT:    qc.broadcast
func.func @above_a_broadcast(%list: tensor<9xi8>, %i: tensor<3xi64>) -> tensor<2x3xf32> {
  %a = qc.broadcast %i : tensor<3xi64> -> tensor<2x3xi64>
  %b = qc.gather %list, %a axis 0 : tensor<9xi8>, tensor<2x3xi64> -> tensor<2x3xi8>
  %y = qc.cast %b : tensor<2x3xi8> -> tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}

// CHECK-LABEL: func @negative_lookup_of_rows(
// CHECK-NEXT:    qc.broadcast
func.func @negative_lookup_of_rows(%table: tensor<9x4xi8>, %i: tensor<3xi64>) -> tensor<2x3x4xi8> {
  %a = qc.broadcast %i : tensor<3xi64> -> tensor<2x3xi64>
  %y = qc.gather %table, %a axis 0 : tensor<9x4xi8>, tensor<2x3xi64> -> tensor<2x3x4xi8>
  return %y : tensor<2x3x4xi8>
}

// CHECK-LABEL: func @negative_wider_result(
// CHECK-NEXT:    qc.transpose
func.func @negative_wider_result(%x: tensor<2x3xi8>) -> tensor<3x2xf32> {
  %a = qc.transpose %x [1, 0] : tensor<2x3xi8> -> tensor<3x2xi8>
  %y = qc.cast %a : tensor<3x2xi8> -> tensor<3x2xf32>
  return %y : tensor<3x2xf32>
}

// CHECK-LABEL: func @negative_operand_with_an_axis(
// CHECK-NEXT:    qc.transpose
func.func @negative_operand_with_an_axis(%x: tensor<2x2xf32>, %b: tensor<2xf32>) -> tensor<2x2xf32> {
  %a = qc.transpose %x [1, 0] : tensor<2x2xf32> -> tensor<2x2xf32>
  %y = qc.add %a, %b : tensor<2x2xf32>, tensor<2xf32> -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}
