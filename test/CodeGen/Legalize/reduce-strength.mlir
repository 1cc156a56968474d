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
