// RUN: quant-opt %s --qc-inline-qparams --qc-check-scales --split-input-file --verify-diagnostics

qc.global @model = {fc = {scale = 0.5 : f64, zero_point = 300, packed = [1]}}

func.func @unresolvable() {
  // expected-error @below {{attribute 'other' does not exist}}
  %a = qc.get_attr @other ["fc"] : tensor<f32>
  // expected-error @below {{attribute 'model.conv' does not exist}}
  %b = qc.get_attr @model ["conv", "scale"] : tensor<f32>
  // expected-error @below {{attribute 'model.fc.packed[1]' does not exist}}
  %c = qc.get_attr @model ["fc", "packed", 1] : tensor<i64>
  // expected-error @below {{attribute 'model.fc' cannot be read as 'tensor<f32>'}}
  %d = qc.get_attr @model ["fc"] : tensor<f32>
  // expected-error @below {{attribute 'model.fc.zero_point' cannot be read as 'tensor<ui8>'}}
  %e = qc.get_attr @model ["fc", "zero_point"] : tensor<ui8>
  return
}

// -----

qc.global @model = {fc = {scale = 0.5 : f64}}

func.func @mutated(%new: tensor<f32>) {
  // expected-error @below {{attribute 'model.fc.scale' changes while the model runs}}
  %s = qc.get_attr @model ["fc", "scale"] : tensor<f32>
  // expected-note @below {{written here}}
  qc.set_attr @model ["fc", "scale"], %new : tensor<f32>
  return
}

// -----

func.func @collapsing_scale(%x: tensor<4xf32>, %z: tensor<i8>) {
  %ordinary = qc.constant dense<40.0> : tensor<f32>
  %spans_mask = qc.constant dense<1.3e36> : tensor<f32>
  %a = qc.quantize %x, %ordinary, %z : tensor<4xf32>, tensor<f32>, tensor<i8> -> tensor<4xi8>
  // expected-warning @below {{scale 1.300000e+36 leaves nothing of ordinary values;}}
  %b = qc.quantize %x, %spans_mask, %z : tensor<4xf32>, tensor<f32>, tensor<i8> -> tensor<4xi8>
  return
}
