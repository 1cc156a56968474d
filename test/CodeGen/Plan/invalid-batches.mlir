// RUN: quant-opt %s --split-input-file --qc-build-plan --verify-diagnostics

!ids = tensor<?xi64, #qc.dims<new>>
!logits = tensor<?x2xf32, #qc.dims<"#runs">>

func.func @input_outside(%tokens: !ids, %earlier: tensor<?xi64, #qc.dims<past>>, %x: tensor<1x2xf32>)
    -> !logits attributes {qc.context = 9, qc.pieces = array<i64: 1, 1>, qc.target = "x86-avx2"} {
  // expected-error @below {{depends on a run, and so must lie in a batch loop}}
  %own = qc.reshape %x : tensor<1x2xf32> -> tensor<2xf32>
  %all = qc.ragged_loop "i", "start", "n" in runs to <"#tokens"> -> !logits {
    qc.yield %own : tensor<2xf32>
  }
  return %all : !logits
}

// -----

!ids = tensor<?xi64, #qc.dims<new>>
!logits = tensor<?x2xi64, #qc.dims<"#runs">>

func.func @size_outside(%tokens: !ids, %earlier: tensor<?xi64, #qc.dims<past>>)
    -> !logits attributes {qc.context = 9, qc.pieces = array<i64: 1, 1>, qc.target = "x86-avx2"} {
  // expected-error @below {{depends on a run, and so must lie in a batch loop}}
  %own = qc.sizes <past, 1> : tensor<2xi64>
  %all = qc.ragged_loop "i", "start", "n" in runs to <"#tokens"> -> !logits {
    qc.yield %own : tensor<2xi64>
  }
  return %all : !logits
}
