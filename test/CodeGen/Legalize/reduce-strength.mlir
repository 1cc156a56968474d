// RUN: quant-opt %s --qc-reduce-strength | FileCheck %s

// CHECK-LABEL: func @power_of_two(
// CHECK:         %[[FACTOR:.+]] = qc.constant dense<1.250000e-01>
// CHECK:         qc.mul %{{.+}}, %[[FACTOR]]
func.func @power_of_two(%x: tensor<4xf32>) -> tensor<4xf32> {
  %eight = qc.constant dense<8.0> : tensor<f32>
  %y = qc.div %x, %eight : tensor<4xf32>, tensor<f32> -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// CHECK-LABEL: func @negative_inexact(
// CHECK:         qc.div
func.func @negative_inexact(%x: tensor<4xf32>) -> tensor<4xf32> {
  %three = qc.constant dense<3.0> : tensor<f32>
  %y = qc.div %x, %three : tensor<4xf32>, tensor<f32> -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// CHECK-LABEL: func @two_offsets(
// CHECK-SAME:    %[[X:.+]]: tensor<3x2xi32>
// CHECK:         %[[BOTH:.+]] = qc.sub {{.+}} -> tensor<2xi32>
// CHECK-NEXT:    qc.add %[[X]], %[[BOTH]]
func.func @two_offsets(%x: tensor<3x2xi32>) -> tensor<3x2xi32> {
  %correction = qc.constant dense<[1, 2]> : tensor<2xi32>
  %bias = qc.constant dense<[10, 30]> : tensor<2xi32>
  %0 = qc.sub %x, %correction : tensor<3x2xi32>, tensor<2xi32> -> tensor<3x2xi32>
  %1 = qc.add %0, %bias : tensor<3x2xi32>, tensor<2xi32> -> tensor<3x2xi32>
  return %1 : tensor<3x2xi32>
}

// CHECK-LABEL: func @negative_floats_round(
// CHECK:         qc.sub {{.+}} -> tensor<3x2xf32>
func.func @negative_floats_round(%x: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %correction = qc.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %bias = qc.constant dense<[10.0, 30.0]> : tensor<2xf32>
  %0 = qc.sub %x, %correction : tensor<3x2xf32>, tensor<2xf32> -> tensor<3x2xf32>
  %1 = qc.add %0, %bias : tensor<3x2xf32>, tensor<2xf32> -> tensor<3x2xf32>
  return %1 : tensor<3x2xf32>
}

// CHECK-LABEL: func @rounds_to_the_other_signedness(
// CHECK:         %[[ZERO:.+]] = qc.constant dense<-125> : tensor<i8>
// CHECK:         %[[BYTES:.+]] = qc.quantize %{{.+}}, %{{.+}}, %[[ZERO]]
// CHECK-NOT:     qc.xor
// CHECK:         return %[[BYTES]]
func.func @rounds_to_the_other_signedness(%x: tensor<4xf32>, %s: tensor<f32>) -> tensor<4xi8> {
  %zero = qc.constant dense<3> : tensor<ui8>
  %top = qc.constant dense<128> : tensor<ui8>
  %0 = qc.quantize %x, %s, %zero : tensor<4xf32>, tensor<f32>, tensor<ui8> -> tensor<4xui8>
  %1 = qc.xor %0, %top : tensor<4xui8>, tensor<ui8> -> tensor<4xui8>
  %2 = qc.cast %1 : tensor<4xui8> -> tensor<4xi8>
  return %2 : tensor<4xi8>
}

// CHECK-LABEL: func @dequantizes_the_other_signedness(
// CHECK-SAME:    %[[X:[^:]+]]: tensor<4xi8>
// CHECK:         %[[ZERO:.+]] = qc.constant dense<-125> : tensor<i8>
// CHECK:         qc.dequantize %[[X]], %{{.+}}, %[[ZERO]]
func.func @dequantizes_the_other_signedness(%x: tensor<4xi8>, %s: tensor<f32>) -> tensor<4xf32> {
  %zero = qc.constant dense<3> : tensor<ui8>
  %top = qc.constant dense<-128> : tensor<i8>
  %0 = qc.xor %x, %top : tensor<4xi8>, tensor<i8> -> tensor<4xi8>
  %1 = qc.cast %0 : tensor<4xi8> -> tensor<4xui8>
  %2 = qc.dequantize %1, %s, %zero : tensor<4xui8>, tensor<f32>, tensor<ui8> -> tensor<4xf32>
  return %2 : tensor<4xf32>
}

// CHECK-LABEL: func @negative_other_bit(
// CHECK:         qc.xor
func.func @negative_other_bit(%x: tensor<4xf32>, %s: tensor<f32>) -> tensor<4xi8> {
  %zero = qc.constant dense<3> : tensor<ui8>
  %bit = qc.constant dense<64> : tensor<ui8>
  %0 = qc.quantize %x, %s, %zero : tensor<4xf32>, tensor<f32>, tensor<ui8> -> tensor<4xui8>
  %1 = qc.xor %0, %bit : tensor<4xui8>, tensor<ui8> -> tensor<4xui8>
  %2 = qc.cast %1 : tensor<4xui8> -> tensor<4xi8>
  return %2 : tensor<4xi8>
}
