// The sum of each row's real positions, after a layer that takes all rows as one matrix.
!mask = tensor<?x?xf32, #qc.dims<batch, length>>
!column = tensor<?x?x1xf32, #qc.dims<batch, length>>
!states = tensor<?x?x4xf32, #qc.dims<batch, length>>
!matrix = tensor<?x4xf32, #qc.dims<batch * length>>
!sums = tensor<?x1x4xf32, #qc.dims<batch>>

func.func @main(%x: !states, %mask: !mask {qc.name = "attention_mask"}) -> !sums {
  %matrix = qc.reshape %x : !states -> !matrix
  %normal = qc.layer_norm %matrix epsilon 1.0e-5 : !matrix
  %states = qc.reshape %normal : !matrix -> !states
  %column = qc.reshape %mask : !mask -> !column
  %kept = qc.mul %states, %column : !states, !column -> !states
  %sums = qc.sum %kept axis 1 : !states -> !sums
  return %sums : !sums
}
