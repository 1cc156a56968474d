// RUN: quant-opt %s --split-input-file --verify-diagnostics

func.func @c1_symbols(%offsets: tensor<3xi64>) {
  // expected-error @below {{expects three different symbols}}
  qc.ragged_loop "i", "i", "n" in %offsets : tensor<3xi64> to <5> {
    qc.yield
  }
  return
}

// -----

func.func @c2_count(%offsets: tensor<3xi64>) {
  // expected-error @below {{expects its body to yield a part of each result}}
  %y = qc.ragged_loop "i", "start", "n" in %offsets : tensor<3xi64> to <5> -> tensor<5xi64> {
    qc.yield
  }
  return
}

// -----

func.func @c2_total(%offsets: tensor<3xi64>) {
  // expected-error @below {{expects result 0 to join or stack its parts}}
  %y = qc.ragged_loop "i", "start", "n" in %offsets : tensor<3xi64> to <5> -> tensor<6xi64> {
    %part = qc.iota : tensor<?xi64, #qc.dims<n>>
    qc.yield %part : tensor<?xi64, #qc.dims<n>>
  }
  return
}

// -----

func.func @c3_changing_size(%offsets: tensor<3xi64>) {
  // expected-error @below {{expects no size of a result to change with the step}}
  %y = qc.ragged_loop "i", "start", "n" in %offsets : tensor<3xi64> to <5>
      -> tensor<2x?xi64, #qc.dims<n>> {
    %part = qc.iota : tensor<?xi64, #qc.dims<n>>
    qc.yield %part : tensor<?xi64, #qc.dims<n>>
  }
  return
}
