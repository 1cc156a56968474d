// RUN: quant-opt %s --split-input-file --verify-diagnostics --qc-upgrade-generator | FileCheck %s

!new = tensor<?xi64, #qc.dims<new>>
!past = tensor<?xi64, #qc.dims<past>>
!all = tensor<?xi64, #qc.dims<past + new>>

// CHECK-LABEL: func @format_2(
// CHECK-SAME:    %[[TOKENS:[^:]+]]: {{[^%]+}}, %{{[^%]+}}) -> tensor<1xf32>
// CHECK:         %[[CACHE:.+]] = qc.state "memory" -> "output_1" : {{.*}} axis 0, capacity 100>
// CHECK:         %[[LONGER:.+]] = qc.cache_append %[[CACHE]], %[[TOKENS]]
// CHECK:         %[[ALL:.+]] = qc.cache_read %[[LONGER]]
// CHECK:         qc.sum %[[ALL]]
func.func @format_2(%tokens: !new, %earlier: !past, %state: !past {qc.name = "memory", qc.state = 1})
    -> (tensor<1xf32>, !all) attributes {qc.context = 100, qc.pieces = array<i64: 8, 8>} {
  %next = qc.concat %state, %tokens axis 0 : !past, !new -> !all
  %sum = qc.sum %next axis 0 : !all -> tensor<1xi64>
  %logits = qc.cast %sum : tensor<1xi64> -> tensor<1xf32>
  return %logits, %next : tensor<1xf32>, !all
}

// -----

// expected-error @below {{a generator of format 2 has a positive context}}
func.func @negative_no_tokens(%state: tensor<1xf32> {qc.state = 0}) -> tensor<1xf32> {
  return %state : tensor<1xf32>
}
