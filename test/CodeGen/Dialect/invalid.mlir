// RUN: quant-opt %s --split-input-file --verify-diagnostics

%x = plan.input 0
// expected-error @below {{expects at most one anchor}}
plan.nest <4> {
  %from = plan.view %x offset <0> strides <1> : <input> -> <f32>
  %0 = plan.load %from : <f32>
  %1 = plan.softmax %0
  %2 = plan.softmax %1
}

// -----

%x = plan.alloc <160>
plan.nest <2, 20> {
  %rows = plan.view %x offset <0> strides <20, 1> : <arena> -> <f32>
  %0 = plan.load %rows : <f32>
  // expected-error @below {{expects a view of padded rows of floats}}
  %1 = plan.softmax %0 in %rows : !plan.view<f32>
}

// -----

%outside = qc.constant dense<1.0> : tensor<f32>
plan.nest <4> {
  // expected-error @below {{expects operands from its own nest}}
  %0 = qc.exp %outside : tensor<f32>
}

// -----

plan.nest <4> {
  // expected-error @below {{expects tensors of rank 0 in a nest}}
  %0 = qc.iota : tensor<4xi64>
}

// -----

// expected-error @below {{expects an axis for its anchor or its position}}
plan.nest <> {
  %0 = plan.position : tensor<i64>
}

// -----

%x = plan.input 0
plan.nest <4, 2> {
  // expected-error @below {{expects 2 strides}}
  %from = plan.view %x offset <0> strides <1> : <input> -> <f32>
}

// -----

%y = plan.output 0
plan.nest <4> {
  %to = plan.view %y offset <0> strides <1> : <output> -> <i64>
  %0 = plan.position : tensor<i64>
  // expected-error @below {{expects an axis in [0, 1), got 1}}
  plan.reduce add %0 axis 1 into %to : <i64>
}

// -----

%y = plan.output 0
plan.nest <4> {
  %to = plan.view %y offset <0> strides <1> : <output> -> <i64>
  %0 = plan.position : tensor<i64>
  // expected-error @below {{expects a nest of two axes}}
  plan.scatter add %0 into %to[%0] rows <4> : <i64>, tensor<i64>
}

// -----

%x = plan.input 0
plan.nest <4> {
  %v = plan.view %x offset <0> strides <0> : <input> -> <f32>
  // expected-error @below {{expects a stride for each axis of the depth}}
  %0 = plan.product %v, %v depth <3, 8> lhs_strides <1> rhs_stride <1> : <f32>, <f32> -> tensor<f32>
}

// -----

%x = plan.input 0
plan.nest <4> {
  %v = plan.view %x offset <0> strides <0> : <input> -> <f32>
  // expected-error @below {{expects a constant grid of segments}}
  %0 = plan.tiled_product %v, %v length <8> segments <n> strides <8>
      schedule <segments, tile_rows = 6, tile_panels = 1, sweep = 1, block_rows = 6>
      : <f32>, <f32> -> tensor<f32>
}

// -----

%x = plan.input 0
plan.nest <4> {
  %v = plan.view %x offset <0> strides <0> : <input> -> <f32>
  // expected-error @below {{expects a nest of matrices}}
  plan.pack %v into %v tile [6, 1] : <f32>
}

// -----

plan.chain <1> x <8> by 24 {
  // expected-error @below {{cannot be part of a chain}}
  %x = plan.input 0
}

// -----

plan.chain <1> x <8> by 24 {
  %rows = plan.row_buffer <16>
  // expected-error @below {{does not work on the rows of its chain}}
  plan.nest <9, 4> {
    %v = plan.view %rows offset <0> strides <4, 1> : <scratch> -> <f32>
  }
}

// -----

// expected-error @below {{expects one nest or one chain}}
plan.kernel @empty {
^bb0(%x: !plan.buffer<input>):
}

// -----

%x = plan.input 0
// expected-error @below {{cannot write '!plan.buffer<input>'}}
plan.dispatch @kernel "" writes(%x : !plan.buffer<input>)

// -----

%x = plan.input 0
// expected-error @below {{expects an offset for each buffer}}
plan.dispatch @kernel "" reads(%x : !plan.buffer<input>) offsets <0, 4>

// -----

plan.kernel @kernel {
^bb0(%x: !plan.buffer<arena>):
  plan.nest <4> {
    %v = plan.view %x offset <0> strides <1> : <arena> -> <f32>
  }
}
%x = plan.input 0
// expected-error @below {{expects a kernel that takes its buffers}}
plan.dispatch @kernel "" reads(%x : !plan.buffer<input>)

// -----

%x = plan.alloc <4096>
plan.nest <8, 16> {
  %v = plan.view %x offset <0> strides <16, 0> : <arena> -> <ui8>
  // expected-error @below {{expects a nest of lines, pixels and columns}}
  %0 = plan.winograd %v, %v channels 16 schedule <winograd, tile_rows = 6, tile_panels = 1, sweep = 1, block_rows = 6>
      : <ui8>, <ui8> -> tensor<i32>
}

// -----

%x = plan.alloc <4096>
plan.nest <8, 8, 16> {
  %v = plan.view %x offset <0> strides <180, 18, 0> : <arena> -> <ui8>
  // expected-error @below {{expects a multiple of 4 channels}}
  %0 = plan.winograd %v, %v channels 18 schedule <winograd, tile_rows = 6, tile_panels = 1, sweep = 1, block_rows = 6>
      : <ui8>, <ui8> -> tensor<i32>
}

// -----

%x = plan.alloc <4096>
plan.nest <8, 16> {
  %v = plan.view %x offset <0> strides <16, 0> : <arena> -> <ui8>
  // expected-error @below {{can use K blocking only for floats}}
  %0 = plan.tiled_product %v, %v length <8> segments <2> strides <8>
      schedule <direct, tile_rows = 4, tile_panels = 1, sweep = 1, block_rows = 4, block_depth = 8>
      : <ui8>, <ui8> -> tensor<i32>
}

// -----

%x = plan.alloc <4096>
plan.nest <8, 16> {
  %v = plan.view %x offset <0> strides <16, 1> : <arena> -> <f32>
  %w = plan.view %x offset <0> strides <0, 1> : <arena> -> <i32>
  // expected-error @below {{expects weights that are floats, or groups of bytes for bytes}}
  %0 = plan.depthwise %v, %w window <3, 3> strides <160, 16> : <f32>, <i32> -> tensor<i32>
}

// -----

%x = plan.alloc <4096>
plan.nest <8, 12> {
  %v = plan.view %x offset <0> strides <12, 1> : <arena> -> <f32>
  // expected-error @below {{can sum only floats in groups of channels, of a power of two}}
  %0 = plan.depthwise %v, %v window <3> strides <12> group 3 : <f32>, <f32> -> tensor<f32>
}

// -----

%x = plan.alloc <4096>
plan.nest <8, 8, 16> {
  %v = plan.view %x offset <0> strides <0, 0, 0> : <arena> -> <f32>
  // expected-error @below {{expects either a right stride, or packed weights}}
  %0 = plan.product %v, %v depth <8> lhs_strides <1>
      : <f32>, <f32> -> tensor<f32>
}

// -----

%x = plan.alloc <4096>
plan.nest <8, 8, 16> {
  %v = plan.view %x offset <0> strides <0, 0, 0> : <arena> -> <f32>
  // expected-error @below {{expects the parameters that the format of packed weights calls for}}
  %0 = plan.product %v, %v packed <bits = 4, block_size = 32>(%v, %v, %v : !plan.view<f32>, !plan.view<f32>, !plan.view<f32>)
      depth <8> lhs_strides <1>
      : <f32>, <f32> -> tensor<f32>
}

// -----

%x = plan.alloc <4096>
plan.nest <8, 8, 16> {
  %v = plan.view %x offset <0> strides <0, 0, 0> : <arena> -> <f32>
  // expected-error @below {{expects packed weights to meet floats}}
  %0 = plan.product %v, %v packed <bits = 4, block_size = 32>(%v : !plan.view<f32>) depth <8> lhs_strides <1>
      : <f32>, <f32> -> tensor<i32>
}

// -----

%x = plan.alloc <4096>
plan.nest <8, 8, 16> {
  %v = plan.view %x offset <0> strides <0, 0, 0> : <arena> -> <f32>
  // expected-error @below {{expects a name for each table}}
  %0 = plan.tiled_product %v, %v tables ["a", "b"](%v : !plan.view<f32>) length <8> segments <> strides <>
      schedule <direct, tile_rows = 6, tile_panels = 1, sweep = 1, block_rows = 6>
      : <f32>, <f32> -> tensor<f32>
}

// -----

%x = plan.alloc <4096>
plan.nest <8, 8, 16> {
  %v = plan.view %x offset <0> strides <0, 0, 0> : <arena> -> <ui8>
  // expected-error @below {{expects row blocks of whole tiles}}
  %0 = plan.winograd %v, %v channels 16 schedule <winograd, tile_rows = 6, tile_panels = 1, sweep = 1, block_rows = 8>
      : <ui8>, <ui8> -> tensor<i32>
}

// -----

// expected-error @below {{expects a schedule of positive sizes}}
#schedule = #plan.schedule<direct, tile_rows = 0, tile_panels = 1, sweep = 1, block_rows = 8>

// -----

// expected-error @below {{expects 2 to 6 or 8 bits}}
#packed = #plan.packed<bits = 7, block_size = 32>

// -----

// expected-error @below {{expects a table of 16 entries}}
#packed = #plan.packed<bits = 4, block_size = 32, table = [1.0, 2.0]>

// -----

// expected-error @below {{expects unsigned codes to have fewer than 8 bits}}
#packed = #plan.packed<bits = 8, block_size = 32, is_unsigned = true>

// -----

%x = plan.alloc <64>
plan.together {
  plan.dispatch @kernel "" reads(%x : !plan.buffer<arena>)
  // expected-error @below {{must wait for an earlier dispatch}}
  plan.dispatch @kernel "" writes(%x : !plan.buffer<arena>)
}

// -----

// expected-error @below {{expects only dispatches that cannot fail}}
plan.together {
  plan.dispatch @kernel "" fails "bad index"
}

// -----

%x = plan.alloc <4096>
plan.nest <8, 8, 16> {
  %v = plan.view %x offset <0> strides <160, 16, 0> : <arena> -> <ui8>
  // expected-error @below {{can ask for Winograd's algorithm only on floats}}
  %0 = plan.product %v, %v depth <3, 3, 16> lhs_strides <160, 16, 1> rhs_stride <1> winograd
      : <ui8>, <ui8> -> tensor<i32>
}

// -----

%x = plan.alloc <4096>
plan.nest <8, 8, 16> {
  %v = plan.view %x offset <0> strides <160, 16, 0> : <arena> -> <f32>
  %w = plan.view %x offset <0> strides <0, 0, 0> : <arena> -> <i16>
  // expected-error @below {{expects scales for weights of 16 bits}}
  %0 = plan.winograd %v, %w channels 16 schedule <winograd, tile_rows = 6, tile_panels = 1, sweep = 1, block_rows = 6>
      : <f32>, <i16> -> tensor<f32>
}

// -----

%x = plan.input 0
plan.nest <4, 4> {
  %v = plan.view %x offset <0> strides <4, 1> : <input> -> <f32>
  %sum = plan.any_sum
  // expected-error @below {{expects a chain in which no other stage finds keys}}
  plan.find_keys %sum of %v, %v, %v depth <4> width <4> depth_capacity <4> alignment 16 : <f32>, <f32>, <f32>
}

// -----

%x = plan.input 0
plan.chain <1> x <4> by 24 {
  plan.nest <4, 4> {
    %v = plan.view %x offset <0> strides <4, 1> : <input> -> <f32>
    %sum = plan.any_sum
    // expected-error @below {{expects an alignment that is a multiple of 16}}
    plan.find_keys %sum of %v, %v, %v depth <4> width <4> depth_capacity <4> alignment 8 : <f32>, <f32>, <f32>
  }
}

// -----

plan.nest <4> {
  %sum = plan.any_sum
  // expected-error @below {{expects the last stage of a chain that finds keys}}
  %checked = plan.check_zero %sum
}

// -----

%x = plan.input 0
plan.chain <1> x <4> by 24 {
  plan.nest <4, 4> {
    %v = plan.view %x offset <0> strides <4, 1> : <input> -> <f32>
    %sum = plan.any_sum
    plan.find_keys %sum of %v, %v, %v depth <4> width <4> depth_capacity <4> alignment 16 : <f32>, <f32>, <f32>
  }
  plan.nest <4, 4> {
    %v = plan.view %x offset <0> strides <4, 1> : <input> -> <f32>
    %index = plan.position : tensor<i64>
    %0 = plan.look_up %v[%index] rows <4> stride <1> : <f32>, tensor<i64>
    // expected-error @below {{expects a nest that cannot fail}}
    %checked = plan.check_zero %0
  }
}

// -----

%x = plan.input 0
plan.nest <4, 4> {
  %v = plan.view %x offset <0> strides <4, 0> : <input> -> <f32>
  // expected-error @below {{an i32 or i64 index for each row}}
  %sum = plan.product %v, %v indices(%v : !plan.view<f32>) of 2 depth <4> lhs_strides <1>
      rhs_stride <1> : <f32>, <f32> -> tensor<f32>
}

// -----

%x = plan.input 0
plan.nest <4, 4> {
  %v = plan.view %x offset <0> strides <4, 1> : <input> -> <f32>
  // expected-error @below {{expects a nest of tokens, rows and columns}}
  plan.linear_attention %v, %v, %v decays %v from %v into %v, %v : !plan.view<f32>, !plan.view<f32>,
      !plan.view<f32>, !plan.view<f32>, !plan.view<f32>, !plan.view<f32>, !plan.view<f32>
}

// -----

%x = plan.input 0
plan.nest <4, 4, 4> {
  %v = plan.view %x offset <0> strides <0, 4, 1> : <input> -> <i32>
  // expected-error @below {{expects views of floats}}
  plan.linear_attention %v, %v, %v decays %v from %v into %v, %v : !plan.view<i32>, !plan.view<i32>,
      !plan.view<i32>, !plan.view<i32>, !plan.view<i32>, !plan.view<i32>, !plan.view<i32>
}
