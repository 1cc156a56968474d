// RUN: quant-opt %s --split-input-file --qc-lower-convolutions --qc-fuse-kernels --qc-build-plan \
// RUN:     --plan-schedule-products --plan-pack-products | FileCheck %s

// Small weights let two iterations be added in 16 bits.
// CHECK-LABEL: "iteration_pairs"
// CHECK:         %[[STREAKS:.+]] = plan.weights dense<{{\[\[}}4, 0, 0, 0, 0, 0, 0, 0]]>
// CHECK:         %[[VIEW:.+]] = plan.view %[[STREAKS]]
// CHECK:         plan.tiled_product {{.+}} tables ["pairs"](%[[VIEW]] : {{.+}}) length <32> {{.+}} tile_rows = 4, tile_panels = 1, sweep = 1,
func.func @main(%x: tensor<8x32xui8> {qc.name = "iteration_pairs"}) -> tensor<8x16xi32>
    attributes {qc.target = "x86-avx2"} {
  %w = qc.constant dense<32> : tensor<16x32xi8>
  %y = qc.dense %x, %w : tensor<8x32xui8>, tensor<16x32xi8> -> tensor<8x16xi32>
  return %y : tensor<8x16xi32>
}

// -----

// 255 * 4 * 33 leaves 16 bits.
// CHECK-LABEL: "negative_iteration_pairs"
// CHECK:         plan.tiled_product %{{[^ ]+}}, %{{[^ ]+}} length
func.func @main(%x: tensor<8x32xui8> {qc.name = "negative_iteration_pairs"}) -> tensor<8x16xi32>
    attributes {qc.target = "x86-avx2"} {
  %w = qc.constant dense<33> : tensor<16x32xi8>
  %y = qc.dense %x, %w : tensor<8x32xui8>, tensor<16x32xi8> -> tensor<8x16xi32>
  return %y : tensor<8x16xi32>
}

// -----

// Eight strips of this depth fit the first-level cache. Each task fetches the next eight.
// CHECK-LABEL: "sweep_and_prefetch"
// CHECK:         plan.tiled_product {{.+}} length <128> segments <> strides <> {{.+}} sweep = 8, block_rows = 384, prefetch_weights = true>
func.func @main(%x: tensor<8x128xui8> {qc.name = "sweep_and_prefetch"}) -> tensor<8x512xi32>
    attributes {qc.target = "x86-avx2"} {
  %w = qc.constant dense<1> : tensor<512x128xi8>
  %y = qc.dense %x, %w : tensor<8x128xui8>, tensor<512x128xi8> -> tensor<8x512xi32>
  return %y : tensor<8x512xi32>
}

// -----

// CHECK-LABEL: "nothing_to_prefetch_after_one_sweep"
// CHECK:         plan.tiled_product {{.+}} length <128> segments <> strides <> {{.+}} sweep = 6, block_rows = 384>
func.func @main(%x: tensor<8x128xui8> {qc.name = "nothing_to_prefetch_after_one_sweep"}) -> tensor<8x96xi32>
    attributes {qc.target = "x86-avx2"} {
  %w = qc.constant dense<1> : tensor<96x128xi8>
  %y = qc.dense %x, %w : tensor<8x128xui8>, tensor<96x128xi8> -> tensor<8x96xi32>
  return %y : tensor<8x96xi32>
}

// -----

// The weights become floats, and those of one tap lie side by side.
// CHECK-LABEL: "depthwise"
// CHECK:         plan.weights {{.+}} : tensor<3x16xf32>
// CHECK:         plan.depthwise {{.+}} window <3> strides <32> {{.+}} : <ui8>, <f32> -> tensor<i32>
func.func @main(%x: tensor<1x9x16xui8> {qc.name = "depthwise"}) -> tensor<1x5x16xi32>
    attributes {qc.target = "x86-avx2"} {
  %w = qc.constant dense<1> : tensor<16x3x1xi8>
  %y = qc.conv %x, %w steps [1] dilations [2] : tensor<1x9x16xui8>, tensor<16x3x1xi8> -> tensor<1x5x16xi32>
  return %y : tensor<1x5x16xi32>
}

// -----

// What a run has just packed is in the cache, and is not prefetched.
// CHECK-LABEL: "packed_in_each_run"
// CHECK:         %[[PANELS:.+]] = plan.alloc <512>
// CHECK:         plan.nest <8, 5>
// CHECK:           plan.pack
// CHECK:         plan.view %[[PANELS]]
// CHECK-NEXT:    plan.tiled_product {{.+}} even_tiles = true>
func.func @main(%x: tensor<3x8xf32> {qc.name = "packed_in_each_run"}, %w: tensor<8x5xf32>)
    -> tensor<3x5xf32> attributes {qc.target = "x86-avx2"} {
  %y = qc.batch_matmul %x, %w : tensor<3x8xf32>, tensor<8x5xf32> -> tensor<3x5xf32>
  return %y : tensor<3x5xf32>
}

// -----

// Each line of a window is one segment of 3 * 8 elements.
// CHECK-LABEL: "windows_in_place"
// CHECK-NOT:     plan.alloc
// CHECK:         plan.tiled_product {{.+}} length <24> segments <3> strides <80>
func.func @main(%x: tensor<1x10x10x8xf32> {qc.name = "windows_in_place"}) -> tensor<1x8x8x16xf32>
    attributes {qc.target = "x86-avx2"} {
  %w = qc.constant dense<1.0> : tensor<16x3x3x8xf32>
  %y = qc.conv %x, %w steps [1, 1] dilations [1, 1]
      : tensor<1x10x10x8xf32>, tensor<16x3x3x8xf32> -> tensor<1x8x8x16xf32>
  return %y : tensor<1x8x8x16xf32>
}

// -----

// In a whole row the two large weights lie in different words. In segments of 9 they would meet, so
// the windows are copied.
// CHECK-LABEL: "odd_segments"
// CHECK:         plan.tiled_product {{.+}} length <18> segments <>
func.func @main(%x: tensor<1x9x9xui8> {qc.name = "odd_segments"}) -> tensor<1x7x1xi32>
    attributes {qc.target = "x86-avx2"} {
  %w = qc.constant dense<[[[0, 0, 0, 0, 0, 0, 0, 0, 0], [100, 100, 0, 0, 0, 0, 0, 0, 0]]]> : tensor<1x2x9xi8>
  %inner = qc.neg %x : tensor<1x9x9xui8>
  %y = qc.conv %inner, %w steps [1] dilations [2] : tensor<1x9x9xui8>, tensor<1x2x9xi8> -> tensor<1x7x1xi32>
  return %y : tensor<1x7x1xi32>
}

// -----

// CHECK-LABEL: "winograd"
// CHECK:         plan.winograd {{.+}} channels 16 schedule <winograd, tile_rows = 6, tile_panels = 1,
func.func @main(%x: tensor<1x19x19x16xui8> {qc.name = "winograd"}) -> tensor<1x17x17x32xi32>
    attributes {qc.target = "x86-avx2"} {
  %w = qc.constant dense<1> : tensor<32x3x3x16xi8>
  %inner = qc.neg %x : tensor<1x19x19x16xui8>
  %y = qc.conv %inner, %w steps [1, 1] dilations [1, 1]
      : tensor<1x19x19x16xui8>, tensor<32x3x3x16xi8> -> tensor<1x17x17x32xi32>
  return %y : tensor<1x17x17x32xi32>
}

// -----

// Each of the 16 terms has a matrix of 32 x 16, and a scale for each column.
// CHECK-LABEL: "winograd_in_int16"
// CHECK-DAG:     %[[PANELS:.+]] = plan.weights {{.+}} : tensor<8192xi16>
// CHECK-DAG:     %[[SCALES:.+]] = plan.weights {{.+}} : tensor<256xf32>
// CHECK-DAG:     %[[W:.+]] = plan.view %[[PANELS]]
// CHECK-DAG:     %[[S:.+]] = plan.view %[[SCALES]]
// CHECK:         plan.winograd %{{.+}}, %[[W]] scales(%[[S]] : {{.+}}) channels 32 schedule <winograd,
func.func @main(%x: tensor<1x9x9x32xf32> {qc.name = "winograd_in_int16"}) -> tensor<1x7x7x16xf32>
    attributes {qc.target = "x86-avx2"} {
  %w = qc.constant dense<1.0> : tensor<16x3x3x32xf32>
  %y = qc.conv %x, %w steps [1, 1] dilations [1, 1] winograd int16 per_column
      : tensor<1x9x9x32xf32>, tensor<16x3x3x32xf32> -> tensor<1x7x7x16xf32>
  return %y : tensor<1x7x7x16xf32>
}

// -----

// CHECK-LABEL: "negative_winograd_with_vnni"
// CHECK:         plan.tiled_product
func.func @main(%x: tensor<1x19x19x16xui8> {qc.name = "negative_winograd_with_vnni"}) -> tensor<1x17x17x32xi32>
    attributes {qc.target = "x86-avxvnni"} {
  %w = qc.constant dense<1> : tensor<32x3x3x16xi8>
  %inner = qc.neg %x : tensor<1x19x19x16xui8>
  %y = qc.conv %inner, %w steps [1, 1] dilations [1, 1]
      : tensor<1x19x19x16xui8>, tensor<32x3x3x16xi8> -> tensor<1x17x17x32xi32>
  return %y : tensor<1x17x17x32xi32>
}

// -----

// CHECK-LABEL: "negative_winograd_with_steps"
// CHECK:         plan.tiled_product
func.func @main(%x: tensor<1x19x19x16xui8> {qc.name = "negative_winograd_with_steps"}) -> tensor<1x9x9x32xi32>
    attributes {qc.target = "x86-avx2"} {
  %w = qc.constant dense<1> : tensor<32x3x3x16xi8>
  %inner = qc.neg %x : tensor<1x19x19x16xui8>
  %y = qc.conv %inner, %w steps [2, 2] dilations [1, 1]
      : tensor<1x19x19x16xui8>, tensor<32x3x3x16xi8> -> tensor<1x9x9x32xi32>
  return %y : tensor<1x9x9x32xi32>
}

// -----

// The segments are the longest that divide the depth and stay in the cache.
// CHECK-LABEL: "blocked"
// CHECK:         plan.tiled_product {{.+}} length <320> segments <4> strides <320> {{.+}} block_depth = 320, {{.+}} prefetch_weights = true>
func.func @main(%x: tensor<50x1280xf32> {qc.name = "blocked"}) -> tensor<50x16xf32>
    attributes {qc.target = "x86-avx2"} {
  %w = qc.constant dense<1.0> : tensor<16x1280xf32>
  %y = qc.dense %x, %w : tensor<50x1280xf32>, tensor<16x1280xf32> -> tensor<50x16xf32>
  return %y : tensor<50x16xf32>
}

// -----

// One tile reads each weight once anyway.
// CHECK-LABEL: "negative_blocked"
// CHECK:         plan.tiled_product {{.+}} length <1280> segments <> strides <> {{.+}} even_tiles = true>
func.func @main(%x: tensor<2x1280xf32> {qc.name = "negative_blocked"}) -> tensor<2x16xf32>
    attributes {qc.target = "x86-avx2"} {
  %w = qc.constant dense<1.0> : tensor<16x1280xf32>
  %y = qc.dense %x, %w : tensor<2x1280xf32>, tensor<16x1280xf32> -> tensor<2x16xf32>
  return %y : tensor<2x16xf32>
}

// -----

// The codes stay as they are, and both products share one copy of the rows.
// CHECK-LABEL: "packed_weights"
// CHECK:         %[[CODES:.+]] = plan.weights {{.+}} : tensor<1x8x16x4xui8>
// CHECK:         %[[ROWS:.+]] = plan.alloc <240>
// CHECK:         plan.pack_rows {{.+}} packed <bits = 4, block_size = 32, integer = true>
// CHECK:         %[[RHS:.+]] = plan.view %[[CODES]]
// CHECK:         %[[LHS:.+]] = plan.view %[[ROWS]] offset <0> strides <80, 0>
// CHECK:         plan.tiled_product %[[LHS]], %[[RHS]] packed <bits = 4, block_size = 32, integer = true>{{.+}} length <64>
// CHECK-NOT:     plan.pack_rows
// CHECK:         plan.view %[[ROWS]]
// CHECK:         plan.tiled_product {{.+}} shares_zero_point = true>
func.func @main(%x: tensor<3x60xf32> {qc.name = "packed_weights"}) -> (tensor<3x9xf32>, tensor<3x9xf32>)
    attributes {qc.target = "x86-avx2"} {
  %w = qc.constant dense<1> : tensor<1x8x16x4xui8>
  %s = qc.constant dense<1.0> : tensor<1x2x16xf32>
  %middle = qc.constant dense<8> : tensor<ui8>
  %other = qc.constant dense<3> : tensor<ui8>
  %a = qc.block_dense %x, %w, %s, %middle bits 4 block 32 integer
      : tensor<3x60xf32>, tensor<1x8x16x4xui8>, tensor<1x2x16xf32>, tensor<ui8> -> tensor<3x9xf32>
  %b = qc.block_dense %x, %w, %s, %other bits 4 block 32 integer
      : tensor<3x60xf32>, tensor<1x8x16x4xui8>, tensor<1x2x16xf32>, tensor<ui8> -> tensor<3x9xf32>
  return %a, %b : tensor<3x9xf32>, tensor<3x9xf32>
}
