// RUN: quant-opt %s --split-input-file --verify-diagnostics

func.func @c1_short_block(%x: tensor<2x32xf32>, %w: tensor<1x4x16x4xui8>, %s: tensor<1x1x16xf16>,
    %z: tensor<ui8>) {
  // expected-error @below {{of 32 for 3 or 5 bits}}
  %y = qc.block_dense %x, %w, %s, %z bits 5 block 16
      : tensor<2x32xf32>, tensor<1x4x16x4xui8>, tensor<1x1x16xf16>, tensor<ui8>
      -> tensor<2x9xf32>
  return
}

// -----

func.func @c1_super_block(%x: tensor<2x32xf32>, %w: tensor<1x4x16x4xui8>, %s: tensor<1x1x16xf16>,
    %z: tensor<ui8>) {
  // expected-error @below {{super-blocks of whole blocks}}
  %y = qc.block_dense %x, %w, %s, %z bits 4 block 32 super_block 48
      : tensor<2x32xf32>, tensor<1x4x16x4xui8>, tensor<1x1x16xf16>, tensor<ui8>
      -> tensor<2x9xf32>
  return
}

// -----

func.func @c2(%x: tensor<2x32xf32>, %w: tensor<1x4x16x4xui8>, %s: tensor<1x1x16xf16>,
    %z: tensor<ui8>) {
  // expected-error @below {{expects codes of shape [1, 6, 16, 4]}}
  %y = qc.block_dense %x, %w, %s, %z bits 6 block 32
      : tensor<2x32xf32>, tensor<1x4x16x4xui8>, tensor<1x1x16xf16>, tensor<ui8>
      -> tensor<2x9xf32>
  return
}

// -----

func.func @c4(%x: tensor<2x32xf32>, %w: tensor<1x4x16x4xui8>, %s: tensor<1x1x16xf16>,
    %z: tensor<ui8>) {
  // expected-error @below {{expects integer zero points and tables}}
  %y = qc.block_dense %x, %w, %s, %z bits 4 block 32
      table [0.5, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0] integer
      : tensor<2x32xf32>, tensor<1x4x16x4xui8>, tensor<1x1x16xf16>, tensor<ui8>
      -> tensor<2x9xf32>
  return
}

// -----

func.func @c5_count(%x: tensor<2x32xf32>, %w: tensor<1x4x16x4xui8>, %s: tensor<1x1x16xf16>,
    %z: tensor<ui8>, %more0: tensor<1x1x16xi8>) {
  // expected-error @below {{expects 3 operands after the zero points}}
  %y = qc.block_dense %x, %w, %s, %z, %more0 bits 4 block 32 super_block 64 offsets
      : tensor<2x32xf32>, tensor<1x4x16x4xui8>, tensor<1x1x16xf16>, tensor<ui8>, tensor<1x1x16xi8>
      -> tensor<2x9xf32>
  return
}

// -----

func.func @c5_offsets(%x: tensor<2x32xf32>, %w: tensor<1x4x16x4xui8>, %s: tensor<1x1x16xf16>,
    %z: tensor<ui8>, %more0: tensor<1x1x16xi8>) {
  // expected-error @below {{expects offsets that are floats}}
  %y = qc.block_dense %x, %w, %s, %z, %more0 bits 4 block 32 offsets
      : tensor<2x32xf32>, tensor<1x4x16x4xui8>, tensor<1x1x16xf16>, tensor<ui8>, tensor<1x1x16xi8>
      -> tensor<2x9xf32>
  return
}

// -----

func.func @c5_sub_scales(%x: tensor<2x32xf32>, %w: tensor<1x4x16x4xui8>, %s: tensor<1x1x16xf16>,
    %z: tensor<ui8>, %more0: tensor<1x1x16xui8>) {
  // expected-error @below {{expects sub-scales and sub-offsets that are i8}}
  %y = qc.block_dense %x, %w, %s, %z, %more0 bits 4 block 32 super_block 64
      : tensor<2x32xf32>, tensor<1x4x16x4xui8>, tensor<1x1x16xf16>, tensor<ui8>, tensor<1x1x16xui8>
      -> tensor<2x9xf32>
  return
}

// -----

func.func @c6(%x: tensor<2x32xf32>, %w: tensor<1x4x16x4xui8>, %s: tensor<1x1x16xf16>,
    %z: tensor<ui8>) {
  // expected-error @below {{expects a table to have 16 entries}}
  %y = qc.block_dense %x, %w, %s, %z bits 4 block 32 table [1.0, 2.0]
      : tensor<2x32xf32>, tensor<1x4x16x4xui8>, tensor<1x1x16xf16>, tensor<ui8>
      -> tensor<2x9xf32>
  return
}

// -----

func.func @c7(%x: tensor<2x32xf32>, %w: tensor<1x4x16x4xui8>, %s: tensor<1x1x16xf16>,
    %z: tensor<ui8>, %more0: tensor<3xi64>) {
  // expected-error @below {{expects an index for each row}}
  %y = qc.block_dense %x, %w, %s, %z, %more0 bits 4 block 32 indexed
      : tensor<2x32xf32>, tensor<1x4x16x4xui8>, tensor<1x1x16xf16>, tensor<ui8>, tensor<3xi64>
      -> tensor<2x9xf32>
  return
}
