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
