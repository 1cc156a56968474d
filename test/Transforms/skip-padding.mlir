// RUN: quant-opt %s --qc-skip-padding --split-input-file --verify-diagnostics | FileCheck %s

!mask = tensor<?x?xf32, #qc.dims<batch, length>>
!column = tensor<?x?x1xf32, #qc.dims<batch, length>>
!states = tensor<?x?x4xf32, #qc.dims<batch, length>>
!merged = tensor<?x4xf32, #qc.dims<batch * length>>

// The rows and positions are followed through the reshapes that merge them.
// CHECK-LABEL: func @each_position_alone(
// CHECK-SAME:    %[[X:[^:]+]]: {{[^%]+}}%[[MASK:[^:]+]]:
// CHECK:         qc.loop "step" to <batch>
// CHECK:           qc.require {{.+}} "a row is not a run of ones followed by zeros"
// CHECK:         %[[ALL:.+]] = qc.ragged_loop "{{[^"]+}}", "[[FIRST:[^"]+]]", "rows" {{.+}} to <batch>
// CHECK:           %[[GROUP:.+]] = qc.ragged_loop "[[STEP:[^"]+]]", "{{[^"]+}}", "[[KEPT:[^"]+]]"
// CHECK:             qc.bind_size "[[REAL:[^"]+]]"
// CHECK:             %[[ROW:.+]] = qc.slice %[[X]] axis 0 from <[[FIRST]] + "[[STEP]]">
// CHECK:             qc.slice %[[ROW]] axis 1 from <0> {{.+}} -> tensor<1x?x4xf32, #qc.dims<"[[KEPT]]">>
// CHECK:             qc.layer_norm {{.+}} : tensor<?x4xf32, #qc.dims<"[[KEPT]]">>
// CHECK:             %[[CUT:.+]] = qc.slice {{.+}} -> tensor<?x4xf32, #qc.dims<"[[REAL]]">>
// CHECK:             %[[PADDED:.+]] = qc.pad %[[CUT]], {{.+}} -> tensor<?x4xf32, #qc.dims<length>>
// CHECK:             qc.yield %[[PADDED]]
// CHECK:           qc.yield %[[GROUP]]
// CHECK:         return %[[ALL]]
func.func @each_position_alone(%x: !states, %mask: !mask {qc.name = "attention_mask"}) -> !states {
  %column = qc.reshape %mask : !mask -> !column
  %kept = qc.mul %x, %column : !states, !column -> !states
  %merged = qc.reshape %kept : !states -> !merged
  %normal = qc.layer_norm %merged epsilon 1.0e-5 : !merged
  %y = qc.reshape %normal : !merged -> !states
  return %y : !states
}

// -----

!mask = tensor<?x?xf32, #qc.dims<batch, length>>
!sums = tensor<?x1xf32, #qc.dims<batch>>

// The mask has made the padding neutral to the sum. The constant branch is resolved in the copy.
// CHECK-LABEL: func @masked_sum(
// CHECK-COUNT-2: qc.ragged_loop
// CHECK-NOT:       qc.if
// CHECK:           %[[KEPT:.+]] = qc.mul {{.+}} -> tensor<1x?xf32
// CHECK:           qc.sum %[[KEPT]] axis 1 : {{.+}} -> tensor<1x1xf32>
// CHECK-NOT:       qc.exp
func.func @masked_sum(%x: !mask, %mask: !mask {qc.name = "attention_mask"}) -> !sums {
  %true = qc.constant dense<true> : tensor<i1>
  %one = qc.constant dense<1.0> : tensor<f32>
  %factor = qc.if %true : tensor<i1> binds [] -> tensor<f32> {
    qc.yield %one : tensor<f32>
  } else {
    %e = qc.exp %one : tensor<f32>
    qc.yield %e : tensor<f32>
  }
  %kept = qc.mul %x, %mask : !mask, !mask -> !mask
  %sums = qc.sum %kept axis 1 : !mask -> !sums
  %y = qc.div %sums, %factor : !sums, tensor<f32> -> !sums
  return %y : !sums
}

// -----

!mask = tensor<?x?xf32, #qc.dims<batch, length>>
!sums = tensor<?x1xf32, #qc.dims<batch>>

// expected-error @below {{an op before output 'output_0' may let padded positions change real results}}
func.func @negative_unmasked_sum(%x: !mask, %mask: !mask {qc.name = "attention_mask"}) -> !sums {
  %sums = qc.sum %x axis 1 : !mask -> !sums
  return %sums : !sums
}

// -----

!mask = tensor<?x?xf32, #qc.dims<batch, length>>
!turned = tensor<?x?xf32, #qc.dims<length, batch>>

// expected-error @below {{LayerNormalization 'norm' lets one row of the batch depend on the others}}
func.func @negative_mixes_rows(%mask: !mask {qc.name = "attention_mask"}) -> !mask {
  %turned = qc.transpose %mask [1, 0] : !mask -> !turned
  %normal = qc.layer_norm %turned epsilon 1.0e-5 : !turned loc("LayerNormalization 'norm'")
  %y = qc.transpose %normal [1, 0] : !turned -> !mask
  return %y : !mask
}

// -----

!mask = tensor<?x?xf32, #qc.dims<batch, length>>
!turned = tensor<?x?xf32, #qc.dims<length, batch>>

// expected-error @below {{regroups rows or positions in a way that is not followed}}
func.func @negative_reshape_splits_rows(%mask: !mask {qc.name = "attention_mask"}) -> !mask {
  %turned = qc.reshape %mask : !mask -> !turned
  %y = qc.transpose %turned [1, 0] : !turned -> !mask
  return %y : !mask
}

// -----

!mask = tensor<?x?xi1, #qc.dims<batch, length>>
!list = tensor<?xi1, #qc.dims<batch * length>>
!found = tensor<?xi64, #qc.dims<batch>>

// expected-error @below {{may combine rows, or padded and real positions}}
func.func @negative_op_without_an_axis_map(%mask: !mask {qc.name = "attention_mask"}) -> !found {
  %list = qc.reshape %mask : !mask -> !list
  %found = qc.find %list : !list -> !found
  return %found : !found
}

// -----

// expected-error @below {{it has no input named 'attention_mask'}}
func.func @negative_no_mask(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  return %x : tensor<2x3xf32>
}
