// Packing and emission follow any schedule that can work, and refuse the others.

// RUN: split-file %s %t
// RUN: quant-opt %t/followed.mlir --plan-pack-products | FileCheck %s
// RUN: quant-opt %t/unpackable.mlir --split-input-file --plan-pack-products --verify-diagnostics
// RUN: quant-opt %t/no_kernel.mlir --split-input-file --plan-outline-kernels --plan-emit-kernels \
// RUN:     --verify-diagnostics

//--- followed.mlir
// These rows could be read where they lie.
// CHECK:      %[[ROWS:.+]] = plan.alloc <256>
// CHECK:      plan.store
// CHECK:      plan.weights {{.+}} : tensor<256xf32>
// CHECK:      %[[LHS:.+]] = plan.view %[[ROWS]]
// CHECK:      plan.tiled_product %[[LHS]], {{.+}} length <4> segments <4> strides <4> schedule <im2col,
plan.variant attributes {qc.target = "x86-avx2"} {
  %x = plan.input 0
  %w = plan.weights dense<1.0> : tensor<16x16xf32>
  plan.nest <4, 16> {
    %lhs = plan.view %x offset <0> strides <16, 0> : <input> -> <f32>
    %rhs = plan.view %w offset <0> strides <0, 16> : <weights> -> <f32>
    %0 = plan.product %lhs, %rhs depth <16> lhs_strides <1> rhs_stride <1>
        schedule <im2col, tile_rows = 6, tile_panels = 1, sweep = 1, block_rows = 6, block_depth = 4>
        : <f32>, <f32> -> tensor<f32>
  }
}

//--- unpackable.mlir
plan.variant attributes {qc.target = "x86-avx2"} {
  %x = plan.input 0
  plan.nest <4, 16> {
    %v = plan.view %x offset <0> strides <0, 0> : <input> -> <f32>
    // expected-error @below {{has no schedule; run plan-schedule-products}}
    %0 = plan.product %v, %v depth <16> lhs_strides <1> rhs_stride <1> : <f32>, <f32> -> tensor<f32>
  }
}

// -----

plan.variant attributes {qc.target = "x86-avx2"} {
  %x = plan.input 0
  plan.nest <4, 16> {
    %v = plan.view %x offset <0> strides <0, 0> : <input> -> <f32>
    // expected-error @below {{cannot take the algorithm 'direct', as a row is in several pieces}}
    %0 = plan.product %v, %v depth <3, 8> lhs_strides <80, 1> rhs_stride <1>
        schedule <direct, tile_rows = 6, tile_panels = 1, sweep = 1, block_rows = 6> : <f32>, <f32> -> tensor<f32>
  }
}

// -----

plan.variant attributes {qc.target = "x86-avx2"} {
  %w = plan.weights dense<1.0> : tensor<16xf32>
  plan.nest <4, 16> {
    %v = plan.view %w offset <0> strides <0, 0> : <weights> -> <f32>
    // expected-error @below {{can use K blocking only for constant floats, and in equal blocks}}
    %0 = plan.product %v, %v depth <16> lhs_strides <1> rhs_stride <1>
        schedule <direct, tile_rows = 6, tile_panels = 1, sweep = 1, block_rows = 6, block_depth = 5>
        : <f32>, <f32> -> tensor<f32>
  }
}

// -----

plan.variant attributes {qc.target = "x86-avx512vnni"} {
  %x = plan.input 0
  plan.nest <4, 16> {
    %u = plan.view %x offset <0> strides <0, 0> : <input> -> <ui8>
    %s = plan.view %x offset <0> strides <0, 0> : <input> -> <i8>
    // expected-error @below {{has a zero point that its target cannot take}}
    %0 = plan.product %u, %s zero_point(%u : !plan.view<ui8>) depth <16> lhs_strides <1> rhs_stride <1>
        schedule <direct, tile_rows = 8, tile_panels = 1, sweep = 1, block_rows = 8> : <ui8>, <i8> -> tensor<i32>
  }
}

// -----

plan.variant attributes {qc.target = "x86-avx2"} {
  %x = plan.alloc <4096>
  %w = plan.weights dense<1.0> : tensor<9x16xf32>
  plan.nest <8, 16> {
    %input = plan.view %x offset <0> strides <16, 1> : <arena> -> <ui8>
    %weights = plan.view %w offset <0> strides <0, 1> : <weights> -> <f32>
    // expected-error @below {{has operands that no dot instruction of x86-avx2 takes}}
    %0 = plan.depthwise %input, %weights window <3, 3> strides <160, 16>
        schedule <depthwise_dot, tile_rows = 4, tile_panels = 1, sweep = 2, block_rows = 8> : <ui8>, <f32> -> tensor<i32>
  }
}

//--- no_kernel.mlir
plan.signature {
  plan.output_port "y" as tensor<4xf32>
}
plan.variant attributes {qc.target = "x86-avx2"} {
  %x = plan.alloc <4096>
  plan.nest <4, 16> {
    %v = plan.view %x offset <0> strides <0, 0> : <arena> -> <f32>
    // expected-error @below {{has a tile that x86-avx2 lacks}}
    %0 = plan.tiled_product %v, %v length <16> segments <> strides <>
        schedule <direct, tile_rows = 8, tile_panels = 3, sweep = 1, block_rows = 8> : <f32>, <f32> -> tensor<f32>
  }
}

// -----

plan.signature {
  plan.output_port "y" as tensor<4xf32>
}
plan.variant attributes {qc.target = "x86-avx2"} {
  %x = plan.alloc <4096>
  plan.nest <4, 16> {
    %v = plan.view %x offset <0> strides <0, 0> : <arena> -> <f32>
    // expected-error @below {{cannot lay its lanes along the rows}}
    %0 = plan.tiled_product %v, %v length <16> segments <> strides <>
        schedule <direct, tile_rows = 8, tile_panels = 1, sweep = 1, block_rows = 8, few_columns = true>
        : <f32>, <f32> -> tensor<f32>
  }
}

// -----

plan.signature {
  plan.output_port "y" as tensor<4xf32>
}
plan.variant attributes {qc.target = "x86-avx2"} {
  %x = plan.alloc <4096>
  plan.nest <4, 16> {
    %v = plan.view %x offset <0> strides <0, 0> : <arena> -> <f32>
    // expected-error @below {{cannot interleave its epilogue}}
    %0 = plan.tiled_product %v, %v length <16> segments <> strides <>
        schedule <direct, tile_rows = 6, tile_panels = 1, sweep = 1, block_rows = 6, interleaved = true>
        : <f32>, <f32> -> tensor<f32>
  }
}

// -----

plan.signature {
  plan.output_port "y" as tensor<4xf32>
}
plan.variant attributes {qc.target = "x86-avx2"} {
  %x = plan.alloc <4096>
  plan.nest <4, 16> {
    %v = plan.view %x offset <0> strides <0, 0> : <arena> -> <f32>
    // expected-error @below {{cannot start its sums at an offset}}
    %0 = plan.tiled_product %v, %v length <16> segments <> strides <>
        schedule <direct, tile_rows = 6, tile_panels = 1, sweep = 1, block_rows = 6, initial_sums = true>
        : <f32>, <f32> -> tensor<f32>
  }
}
