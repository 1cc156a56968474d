// RUN: quant-opt %s --split-input-file --verify-diagnostics --qc-pack-states

// expected-error @below {{expects an axis in [0, 1), got 1}}
!cache = !qc.cache<tensor<4xf32>, axis 1, capacity 8>

// -----

// expected-error @below {{expects a positive capacity}}
!cache = !qc.cache<tensor<4xf32>, axis 0, capacity 0>

// -----

// expected-error @below {{expects contents that name their dynamic sizes}}
!state = !qc.state<tensor<?xf32>>

// -----

// expected-error @below {{cannot make a cache constant}}
%cache = qc.state "a" -> "b" constant : !qc.cache<tensor<4xf32>, axis 0, capacity 8>

// -----

// expected-error @below {{can pack only matrices that are constant or gain rows or columns}}
%state = qc.state "a" -> "b" packed : !qc.state<tensor<4x4xf32>>

// -----

!cache = !qc.cache<tensor<4xf16>, axis 0, capacity 8>
func.func @another_type(%cache: !cache, %x: tensor<4xf32>) {
  // expected-error @below {{cannot append 'tensor<4xf32>'}}
  %0 = qc.cache_append %cache, %x : !cache, tensor<4xf32> -> !cache
  return
}

// -----

!cache = !qc.cache<tensor<4xf32>, axis 0, capacity 8>
func.func @another_length(%cache: !cache, %x: tensor<1xf32>) {
  // expected-error @below {{expects the same cache with 5 positions}}
  %0 = qc.cache_append %cache, %x : !cache, tensor<1xf32> -> !cache
  return
}

// -----

!state = !qc.state<tensor<4xf32>>
func.func @other_contents(%state: !state, %x: tensor<1xf32>) {
  // expected-error @below {{expects a result that holds the values}}
  %0 = qc.state_update %state, %x : !state, tensor<1xf32> -> !state
  return
}

// -----

!state = !qc.state<tensor<4xf32>>
func.func @another_rank(%state: !state, %x: tensor<f32>) {
  // expected-error @below {{expects values of the state's element type and rank}}
  %0 = qc.state_update %state, %x : !state, tensor<f32> -> !qc.state<tensor<f32>>
  return
}

// -----

func.func @narrows(%state: !qc.state<tensor<4xf32>>) {
  // expected-error @below {{cannot read f32 as f16}}
  %0 = qc.state_read %state : !qc.state<tensor<4xf32>> -> tensor<4xf16>
  return
}

// -----

!state = !qc.state<tensor<4xf32>>
func.func @never_updated(%tokens: tensor<?xi64, #qc.dims<new>>, %earlier: tensor<?xi64, #qc.dims<past>>)
    -> tensor<4xf32> attributes {qc.context = 8, qc.pieces = array<i64: 8, 8>} {
  // expected-error @below {{state 'a' must be written exactly once in each run}}
  %state = qc.state "a" -> "b" : !state
  %logits = qc.state_read %state : !state -> tensor<4xf32>
  return %logits : tensor<4xf32>
}

// -----

!cache = !qc.cache<tensor<4xf32>, axis 0, capacity 8>
func.func @fixed_length(%tokens: tensor<?xi64, #qc.dims<new>>, %earlier: tensor<?xi64, #qc.dims<past>>)
    -> tensor<4xf32> attributes {qc.context = 8, qc.pieces = array<i64: 8, 8>} {
  // expected-error @below {{state 'a' must hold a position for each earlier token}}
  %cache = qc.state "a" -> "b" : !cache
  %x = qc.cache_read %cache : !cache -> tensor<4xf32>
  %0 = qc.cache_append %cache, %x : !cache, tensor<4xf32> -> !cache
  return %x : tensor<4xf32>
}
