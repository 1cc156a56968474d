// RUN: quant-opt %s --split-input-file --qc-fuse-kernels --qc-build-plan \
// RUN:     --plan-schedule-products --plan-pack-products | FileCheck %s

// Five lines make a group of three and one of two.
// CHECK-LABEL: "packed"
// CHECK:         plan.weights {{.+}} : tensor<96xi32>
// CHECK:         plan.depthwise {{.+}} : <ui8>, <i32>
// CHECK:         "0x04000000{{(01010100){48}(01010000){48} ?}}"
func.func @main(%x: tensor<1x9x9x16xui8> {qc.name = "packed"}) -> tensor<1x5x7x16xi32>
    attributes {qc.target = "x86-avxvnni"} {
  %w = qc.constant dense<1> : tensor<16x5x3x1xi8>
  %y = qc.conv %x, %w steps [1, 1] dilations [1, 1]
      : tensor<1x9x9x16xui8>, tensor<16x5x3x1xi8> -> tensor<1x5x7x16xi32>
  return %y : tensor<1x5x7x16xi32>
}

// -----

// CHECK-LABEL: "negative_would_saturate"
// CHECK:         plan.depthwise {{.+}} : <ui8>, <f32>
func.func @main(%x: tensor<1x9x9x16xui8> {qc.name = "negative_would_saturate"}) -> tensor<1x5x7x16xi32>
    attributes {qc.target = "x86-avx2"} {
  %w = qc.constant dense<1> : tensor<16x5x3x1xi8>
  %y = qc.conv %x, %w steps [1, 1] dilations [1, 1]
      : tensor<1x9x9x16xui8>, tensor<16x5x3x1xi8> -> tensor<1x5x7x16xi32>
  return %y : tensor<1x5x7x16xi32>
}

// -----

// CHECK-LABEL: "negative_nine_bits"
// CHECK:         plan.depthwise {{.+}} : <ui8>, <f32>
func.func @main(%x: tensor<1x9x9x16xui8> {qc.name = "negative_nine_bits"}) -> tensor<1x5x7x16xi32>
    attributes {qc.target = "x86-avxvnni"} {
  %w = qc.constant dense<128> : tensor<16x5x3x1xui8>
  %y = qc.conv %x, %w steps [1, 1] dilations [1, 1]
      : tensor<1x9x9x16xui8>, tensor<16x5x3x1xui8> -> tensor<1x5x7x16xi32>
  return %y : tensor<1x5x7x16xi32>
}
