// RUN: quant-opt %s --split-input-file --verify-diagnostics

func.func @indexed_dense_c1_rows(%x: tensor<3x8xf32>, %w: tensor<4x5x8xf32>, %ids: tensor<2xi64>) {
  // expected-error @below {{expects an index for each row}}
  %y = qc.indexed_dense %x, %w, %ids
      : tensor<3x8xf32>, tensor<4x5x8xf32>, tensor<2xi64> -> tensor<3x5xf32>
  return
}

// -----

func.func @indexed_dense_c1_depth(%x: tensor<3x7xf32>, %w: tensor<4x5x8xf32>, %ids: tensor<3xi64>) {
  // expected-error @below {{cannot multiply [3, 7] by [4, 5, 8]}}
  %y = qc.indexed_dense %x, %w, %ids
      : tensor<3x7xf32>, tensor<4x5x8xf32>, tensor<3xi64> -> tensor<3x5xf32>
  return
}

// -----

func.func @indexed_dense_c2(%x: tensor<3x8xf32>, %w: tensor<0x5x8xf32>, %ids: tensor<3xi64>) {
  // expected-error @below {{with at least one matrix}}
  %y = qc.indexed_dense %x, %w, %ids
      : tensor<3x8xf32>, tensor<0x5x8xf32>, tensor<3xi64> -> tensor<3x5xf32>
  return
}

// -----

func.func @linear_attention_c1_tokens(%k: tensor<5x8xf32>, %v: tensor<6x4xf32>, %s: tensor<8x4xf32>) {
  // expected-error @below {{expects a row of keys and one of values for each token}}
  %y, %next = qc.linear_attention %k, %k, %v decays %k from %s
      : tensor<5x8xf32>, tensor<6x4xf32>, tensor<8x4xf32>
  return
}

// -----

func.func @linear_attention_c1_state(%k: tensor<5x8xf32>, %v: tensor<5x4xf32>, %s: tensor<4x8xf32>) {
  // expected-error @below {{expects a state of shape [8, 4]}}
  %y, %next = qc.linear_attention %k, %k, %v decays %k from %s
      : tensor<5x8xf32>, tensor<5x4xf32>, tensor<4x8xf32>
  return
}

// -----

func.func @linear_attention_c2(%k: tensor<5x8xf32>, %v: tensor<5x4xf32>, %s: tensor<8x4xf32>) {
  // expected-error @below {{expects rates of shape [5, 1]}}
  %y, %next = qc.linear_attention %k, %k, %v decays %k from %s rates %v : tensor<5x4xf32>
      : tensor<5x8xf32>, tensor<5x4xf32>, tensor<8x4xf32>
  return
}
