// RUN: quant-opt %s --qc-cut-prompts --split-input-file | FileCheck %s

!new = tensor<?xi64, #qc.dims<new>>
!past = tensor<?xi64, #qc.dims<past>>
!all = tensor<?xi64, #qc.dims<past + new>>

// Each token is scaled by a factor that changes once the sequence is longer than 64.
// CHECK-LABEL: func @switch(
// CHECK-SAME:    qc.causal, {{.*}} qc.pieces = array<i64: 8, 8>, qc.switches = array<i64: 64>
func.func @switch(%tokens: !new, %earlier: !past, %state: !past {qc.state = 1})
    -> (tensor<1xf32>, !all) attributes {qc.context = 100, qc.pieces = array<i64: 8, 8>} {
  %total = qc.sizes <past + new> : tensor<i64>
  %limit = qc.constant dense<64> : tensor<i64>
  %long = qc.compare lt %limit, %total : tensor<i64>, tensor<i64> -> tensor<i1>
  %factor = qc.cast %long : tensor<i1> -> tensor<i64>
  %scaled = qc.mul %tokens, %factor : !new, tensor<i64> -> !new
  %next = qc.concat %state, %scaled axis 0 : !past, !new -> !all
  %sum = qc.sum %next axis 0 : !all -> tensor<1xi64>
  %logits = qc.cast %sum : tensor<1xi64> -> tensor<1xf32>
  return %logits, %next : tensor<1xf32>, !all
}

// -----

!new = tensor<?xi64, #qc.dims<new>>
!past = tensor<?xi64, #qc.dims<past>>
!all = tensor<?xi64, #qc.dims<past + new>>

// CHECK-LABEL: func @negative_follows_the_length(
// CHECK-SAME:    attributes {qc.context = 100 : i64, qc.pieces = array<i64: 100, 100>}
func.func @negative_follows_the_length(%tokens: !new, %earlier: !past, %state: !past {qc.state = 1})
    -> (tensor<1xf32>, !all) attributes {qc.context = 100, qc.pieces = array<i64: 8, 8>} {
  %total = qc.sizes <past + new> : tensor<i64>
  %scaled = qc.mul %tokens, %total : !new, tensor<i64> -> !new
  %next = qc.concat %state, %scaled axis 0 : !past, !new -> !all
  %sum = qc.sum %next axis 0 : !all -> tensor<1xi64>
  %logits = qc.cast %sum : tensor<1xi64> -> tensor<1xf32>
  return %logits, %next : tensor<1xf32>, !all
}
