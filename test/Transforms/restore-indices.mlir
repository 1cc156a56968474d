// RUN: quant-opt %s --qc-restore-indices=unquantize --canonicalize --split-input-file | FileCheck %s
// RUN: quant-opt %s --qc-restore-indices --split-input-file --verify-diagnostics

// From 2^24 on, integers would give another index than the model's floats.
// CHECK-LABEL: func @negative_not_quantized(
// CHECK:         qc.add {{.+}} -> tensor<4xf32>
func.func @negative_not_quantized(%table: tensor<9xf32>, %ids: tensor<4xi64>) -> tensor<4xf32> {
  %two = qc.constant dense<2.0> : tensor<f32>
  %real = qc.cast %ids : tensor<4xi64> -> tensor<4xf32>
  %sum = qc.add %real, %two : tensor<4xf32>, tensor<f32> -> tensor<4xf32>
  %index = qc.cast %sum : tensor<4xf32> -> tensor<4xi64>
  %y = qc.gather %table, %index axis 0 : tensor<9xf32>, tensor<4xi64> -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// CHECK-LABEL: func @through_a_stub(
// CHECK-SAME:    %[[TABLE:.+]]: tensor<9xf32>, %[[IDS:.+]]: tensor<4xi64>,
// CHECK-NEXT:    qc.gather %[[TABLE]], %[[IDS]]
func.func @through_a_stub(%table: tensor<9xf32>, %ids: tensor<4xi64>, %s: tensor<f32>,
                          %z: tensor<ui8>) -> tensor<4xf32> {
  %real = qc.cast %ids : tensor<4xi64> -> tensor<4xf32>
  // expected-error @+1 {{quantizing destroys the integers that qc.gather looks up}}
  %q = qc.quantize %real, %s, %z : tensor<4xf32>, tensor<f32>, tensor<ui8> -> tensor<4xui8>
  %d = qc.dequantize %q, %s, %z : tensor<4xui8>, tensor<f32>, tensor<ui8> -> tensor<4xf32>
  %index = qc.cast %d : tensor<4xf32> -> tensor<4xi64>
  %y = qc.gather %table, %index axis 0 : tensor<9xf32>, tensor<4xi64> -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// CHECK-LABEL: func @negative_fraction(
// CHECK:         qc.mul {{.+}} -> tensor<4xf32>
func.func @negative_fraction(%table: tensor<9xf32>, %ids: tensor<4xi64>) -> tensor<4xf32> {
  %half = qc.constant dense<0.5> : tensor<f32>
  %real = qc.cast %ids : tensor<4xi64> -> tensor<4xf32>
  %scaled = qc.mul %real, %half : tensor<4xf32>, tensor<f32> -> tensor<4xf32>
  %index = qc.cast %scaled : tensor<4xf32> -> tensor<4xi64>
  %y = qc.gather %table, %index axis 0 : tensor<9xf32>, tensor<4xi64> -> tensor<4xf32>
  return %y : tensor<4xf32>
}
