// RUN: quant-opt %s --plan-schedule-products | FileCheck %s
// RUN: quant-opt %s --plan-schedule-products="level1-bytes=16384 level2-bytes=131072" \
// RUN:     | FileCheck %s --check-prefix=SMALL

// CHECK-LABEL: "x86-avx512vnni"
// SMALL-LABEL: "x86-avx512vnni"
plan.variant attributes {qc.target = "x86-avx512vnni"} {
  %x = plan.alloc <1000000>
  %w = plan.weights dense<1> : tensor<65536xi8>

  // Four panels divide 512 columns, and three do not. Two strips of 8 KB fill half of the first-level
  // cache, and each task prefetches the next two.
  // CHECK: <direct, tile_rows = 6, tile_panels = 4, sweep = 2, block_rows = 384, even_tiles = true, prefetch_weights = true>
  // SMALL: <direct, tile_rows = 6, tile_panels = 4, sweep = 1, block_rows = 384,
  plan.nest <n, 512> {
    %lhs = plan.view %x offset <0> strides <128, 0> : <arena> -> <ui8>
    %rhs = plan.view %w offset <0> strides <0, 128> : <weights> -> <i8>
    %0 = plan.product %lhs, %rhs depth <128> lhs_strides <1> rhs_stride <1> : <ui8>, <i8> -> tensor<i32>
  }
  // The product above has no epilogue, and this one has one to hide.
  // CHECK: <direct, {{.+}}, interleaved = true>
  plan.nest <n, 512> {
    %lhs = plan.view %x offset <0> strides <128, 0> : <arena> -> <ui8>
    %rhs = plan.view %w offset <0> strides <0, 128> : <weights> -> <i8>
    %0 = plan.product %lhs, %rhs depth <128> lhs_strides <1> rhs_stride <1> : <ui8>, <i8> -> tensor<i32>
    %1 = qc.abs %0 : tensor<i32>
  }
  // Two tiles of rows are too few for that. With so short a depth, the sums start at their offsets.
  // CHECK: <direct, {{.+}}, prefetch_weights = true, initial_sums = true>
  plan.nest <12, 512> {
    %lhs = plan.view %x offset <0> strides <32, 0> : <arena> -> <ui8>
    %rhs = plan.view %w offset <0> strides <0, 32> : <weights> -> <i8>
    %0 = plan.product %lhs, %rhs depth <32> lhs_strides <1> rhs_stride <1> : <ui8>, <i8> -> tensor<i32>
    %1 = qc.abs %0 : tensor<i32>
  }
  // Rows of 2 KB fill half of the second-level cache. One strip leaves nothing to prefetch.
  // CHECK: <direct, tile_rows = 8, tile_panels = 2, sweep = 1, block_rows = 256, even_tiles = true>
  // SMALL: <direct, tile_rows = 8, tile_panels = 2, sweep = 1, block_rows = 32,
  plan.nest <n, 32> {
    %lhs = plan.view %x offset <0> strides <2048, 0> : <arena> -> <ui8>
    %rhs = plan.view %w offset <0> strides <0, 2048> : <weights> -> <i8>
    %0 = plan.product %lhs, %rhs depth <2048> lhs_strides <1> rhs_stride <1> : <ui8>, <i8> -> tensor<i32>
  }
  // VNNI is too fast for Winograd's algorithm to pay.
  // CHECK: <segments,
  plan.nest <17, 17, 32> {
    %lhs = plan.view %x offset <0> strides <304, 16, 0> : <arena> -> <ui8>
    %rhs = plan.view %w offset <0> strides <0, 0, 144> : <weights> -> <i8>
    %0 = plan.product %lhs, %rhs depth <3, 3, 16> lhs_strides <304, 16, 1> rhs_stride <1> : <ui8>, <i8> -> tensor<i32>
  }
  // A line of this window has only three bytes.
  // CHECK: <im2col,
  plan.nest <17, 17, 32> {
    %lhs = plan.view %x offset <0> strides <19, 1, 0> : <arena> -> <ui8>
    %rhs = plan.view %w offset <0> strides <0, 0, 9> : <weights> -> <i8>
    %0 = plan.product %lhs, %rhs depth <3, 3> lhs_strides <19, 1> rhs_stride <1> : <ui8>, <i8> -> tensor<i32>
  }
  // CHECK: <packed, tile_rows = 8, tile_panels = 2, sweep = 1, block_rows = 128, prefetch_weights = true>
  plan.nest <n, 32> {
    %lhs = plan.view %x offset <0> strides <64, 0> : <arena> -> <f32>
    %codes = plan.view %w offset <0> strides <0, 0> : <weights> -> <ui8>
    %scales = plan.view %x offset <0> strides <0, 0> : <arena> -> <f32>
    %0 = plan.product %lhs, %codes packed <bits = 4, block_size = 32, integer = true>(%scales : !plan.view<f32>)
        depth <64> lhs_strides <1> : <f32>, <ui8> -> tensor<f32>
  }
  // A line of 20 pixels goes in two equal tiles.
  // CHECK: <depthwise_dot, tile_rows = 10, tile_panels = 1, sweep = 8, block_rows = 112>
  // SMALL: <depthwise_dot, tile_rows = 10, tile_panels = 1, sweep = 4, block_rows = 112>
  %taps = plan.weights dense<1.0> : tensor<25x256xf32>
  plan.nest <20, 20, 256> {
    %input = plan.view %x offset <0> strides <6144, 256, 1> : <arena> -> <ui8>
    %weights = plan.view %taps offset <0> strides <0, 0, 1> : <weights> -> <f32>
    %0 = plan.depthwise %input, %weights window <5, 5> strides <6144, 256> : <ui8>, <f32> -> tensor<i32>
  }
  // A schedule that is given stays.
  // CHECK: <im2col, tile_rows = 8, tile_panels = 1, sweep = 3, block_rows = 5>
  plan.nest <n, 512> {
    %lhs = plan.view %x offset <0> strides <128, 0> : <arena> -> <ui8>
    %rhs = plan.view %w offset <0> strides <0, 128> : <weights> -> <i8>
    %0 = plan.product %lhs, %rhs depth <128> lhs_strides <1> rhs_stride <1>
        schedule <im2col, tile_rows = 8, tile_panels = 1, sweep = 3, block_rows = 5> : <ui8>, <i8> -> tensor<i32>
  }
}

// CHECK-LABEL: "x86-avx2"
// SMALL-LABEL: "x86-avx2"
plan.variant attributes {qc.target = "x86-avx2"} {
  %x = plan.alloc <1000000>
  %bytes = plan.weights dense<1> : tensor<4608xi8>
  %floats = plan.weights dense<1.0> : tensor<20480xf32>

  // CHECK: <winograd, tile_rows = 6, tile_panels = 1, sweep = 1, block_rows = 114>
  // SMALL: <winograd, tile_rows = 6, tile_panels = 1, sweep = 1, block_rows = 66>
  plan.nest <17, 17, 32> {
    %lhs = plan.view %x offset <0> strides <304, 16, 0> : <arena> -> <ui8>
    %rhs = plan.view %bytes offset <0> strides <0, 0, 144> : <weights> -> <i8>
    %0 = plan.product %lhs, %rhs depth <3, 3, 16> lhs_strides <304, 16, 1> rhs_stride <1> : <ui8>, <i8> -> tensor<i32>
  }
  // Negative: a picture this small does not outweigh the transforms.
  // CHECK: <segments,
  plan.nest <7, 17, 32> {
    %lhs = plan.view %x offset <0> strides <304, 16, 0> : <arena> -> <ui8>
    %rhs = plan.view %bytes offset <0> strides <0, 0, 144> : <weights> -> <i8>
    %0 = plan.product %lhs, %rhs depth <3, 3, 16> lhs_strides <304, 16, 1> rhs_stride <1> : <ui8>, <i8> -> tensor<i32>
  }
  // The blocks are the longest that divide the depth and stay in the first-level cache.
  // CHECK: <direct, {{.+}} block_rows = 192, block_depth = 320,
  // SMALL: <direct, {{.+}} block_rows = 102, block_depth = 160,
  plan.nest <50, 16> {
    %lhs = plan.view %x offset <0> strides <1280, 0> : <arena> -> <f32>
    %rhs = plan.view %floats offset <0> strides <0, 1280> : <weights> -> <f32>
    %0 = plan.product %lhs, %rhs depth <1280> lhs_strides <1> rhs_stride <1> : <f32>, <f32> -> tensor<f32>
  }
  // Negative: one tile of rows reads each weight once anyway.
  // CHECK: <direct, {{.+}} block_rows = 102, even_tiles = true>
  plan.nest <2, 16> {
    %lhs = plan.view %x offset <0> strides <1280, 0> : <arena> -> <f32>
    %rhs = plan.view %floats offset <0> strides <0, 1280> : <weights> -> <f32>
    %0 = plan.product %lhs, %rhs depth <1280> lhs_strides <1> rhs_stride <1> : <f32>, <f32> -> tensor<f32>
  }
  // CHECK: <direct, tile_rows = 8, tile_panels = 1, {{.+}} few_columns = true, prefetch_rows = true>
  plan.nest <n, 3> {
    %lhs = plan.view %x offset <0> strides <64, 0> : <arena> -> <f32>
    %rhs = plan.view %floats offset <0> strides <0, 64> : <weights> -> <f32>
    %0 = plan.product %lhs, %rhs depth <64> lhs_strides <1> rhs_stride <1> : <f32>, <f32> -> tensor<f32>
  }
  // Negative: this target's instruction for bytes could saturate.
  // CHECK: <depthwise, tile_rows = 7,
  plan.nest <20, 20, 256> {
    %input = plan.view %x offset <0> strides <6144, 256, 1> : <arena> -> <ui8>
    %weights = plan.view %floats offset <0> strides <0, 0, 1> : <weights> -> <f32>
    %0 = plan.depthwise %input, %weights window <5, 5> strides <6144, 256> : <ui8>, <f32> -> tensor<i32>
  }
}
