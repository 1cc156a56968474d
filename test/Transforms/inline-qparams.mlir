// RUN: quant-opt %s --qc-inline-qparams | FileCheck %s --implicit-check-not=qc.global --implicit-check-not=_attr
// RUN: quant-opt %s --qc-optimize | FileCheck %s --check-prefix=PIPELINE

qc.global @model = {
  steps = 0,
  encoder = {
    fc = {scale = 0.25 : f64, zero_point = 128, observed = dense<0.5> : tensor<1xf32>,
          packed = [dense<[[1, 2]]> : tensor<1x2xi8>, dense<3.0> : tensor<1xf32>]}
  }
}

// CHECK-LABEL: func @nested_numbers(
// CHECK:         %[[SCALE:.+]] = qc.constant dense<2.500000e-01> : tensor<f32>
// CHECK:         %[[ZERO:.+]] = qc.constant dense<128> : tensor<ui8>
// CHECK:         qc.quantize %{{.+}}, %[[SCALE]], %[[ZERO]]
func.func @nested_numbers(%x: tensor<4xf32>) -> tensor<4xui8> {
  %s = qc.get_attr @model ["encoder", "fc", "scale"] : tensor<f32>
  %z = qc.get_attr @model ["encoder", "fc", "zero_point"] : tensor<ui8>
  %q = qc.quantize %x, %s, %z : tensor<4xf32>, tensor<f32>, tensor<ui8> -> tensor<4xui8>
  return %q : tensor<4xui8>
}

// CHECK-LABEL: func @packed_parameters(
// CHECK:         qc.constant dense<{{\[\[}}1, 2]]> : tensor<1x2xi8>
// CHECK:         qc.constant dense<3.000000e+00> : tensor<1xf32>
func.func @packed_parameters() -> (tensor<1x2xi8>, tensor<1xf32>) {
  %w = qc.get_attr @model ["encoder", "fc", "packed", 0] : tensor<1x2xi8>
  %b = qc.get_attr @model ["encoder", "fc", "packed", 1] : tensor<1xf32>
  return %w, %b : tensor<1x2xi8>, tensor<1xf32>
}

// float(self.zero_point) and self.observed.item()
// PIPELINE-LABEL: func @conversions(
// PIPELINE-DAG:     qc.constant dense<1.280000e+02> : tensor<f32>
// PIPELINE-DAG:     qc.constant dense<5.000000e-01> : tensor<f32>
func.func @conversions() -> (tensor<f32>, tensor<f32>) {
  %z = qc.get_attr @model ["encoder", "fc", "zero_point"] : tensor<f32>
  %t = qc.get_attr @model ["encoder", "fc", "observed"] : tensor<1xf32>
  %item = qc.reshape %t : tensor<1xf32> -> tensor<f32>
  return %z, %item : tensor<f32>, tensor<f32>
}

// CHECK-LABEL: func @negative_scale_is_an_input(
// CHECK-SAME:    %{{.+}}: tensor<4xi8>, %[[SCALE:.+]]: tensor<f32>, %[[ZERO:.+]]: tensor<i8>,
// CHECK-NEXT:    qc.dequantize %{{.+}}, %[[SCALE]], %[[ZERO]]
func.func @negative_scale_is_an_input(%x: tensor<4xi8>, %s: tensor<f32>, %z: tensor<i8>, %n: tensor<i64>)
    -> tensor<4xf32> {
  qc.set_attr @model ["steps"], %n : tensor<i64>
  %y = qc.dequantize %x, %s, %z : tensor<4xi8>, tensor<f32>, tensor<i8> -> tensor<4xf32>
  return %y : tensor<4xf32>
}
