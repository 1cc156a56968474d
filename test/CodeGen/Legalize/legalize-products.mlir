// RUN: quant-opt %s --qc-legalize-products --qc-fold-constants --canonicalize | FileCheck %s

// 255 * (100 + 29) leaves 16 bits. The band is centred on the zero point, 100.
// CHECK-LABEL: func @band(
// CHECK:         %[[START:.+]] = qc.constant dense<36> : tensor<ui8>
// CHECK:         qc.dense %{{.+}}, %{{.+}} zero_points %[[START]],
func.func @band(%x: tensor<8x2xui8>) -> tensor<8x1xi32> attributes {qc.target = "x86-avx2"} {
  %w = qc.constant dense<[[100, 29]]> : tensor<1x2xi8>
  %zx = qc.constant dense<100> : tensor<ui8>
  %zw = qc.constant dense<0> : tensor<i8>
  %y = qc.dense %x, %w zero_points %zx, %zw
      : tensor<8x2xui8>, tensor<1x2xi8>, tensor<ui8>, tensor<i8> -> tensor<8x1xi32>
  return %y : tensor<8x1xi32>
}

// 255 * (100 + 28) fits. The zero point becomes a constant to subtract.
// CHECK-LABEL: func @band_left_out(
// CHECK:         %[[CORRECTION:.+]] = qc.constant dense<12800>
// CHECK:         %[[SUMS:.+]] = qc.dense %{{[^ ]+}}, %{{[^ ]+}} :
// CHECK:         qc.sub %[[SUMS]], %[[CORRECTION]]
func.func @band_left_out(%x: tensor<8x2xui8>) -> tensor<8x1xi32> attributes {qc.target = "x86-avx2"} {
  %w = qc.constant dense<[[100, 28]]> : tensor<1x2xi8>
  %zx = qc.constant dense<100> : tensor<ui8>
  %zw = qc.constant dense<0> : tensor<i8>
  %y = qc.dense %x, %w zero_points %zx, %zw
      : tensor<8x2xui8>, tensor<1x2xi8>, tensor<ui8>, tensor<i8> -> tensor<8x1xi32>
  return %y : tensor<8x1xi32>
}

// CHECK-LABEL: func @band_for_unknown_weights(
// CHECK:         qc.dense {{.+}} zero_points
func.func @band_for_unknown_weights(%x: tensor<8x2xui8>, %w: tensor<1x2xi8>) -> tensor<8x1xi32>
    attributes {qc.target = "x86-avx2"} {
  %y = qc.dense %x, %w : tensor<8x2xui8>, tensor<1x2xi8> -> tensor<8x1xi32>
  return %y : tensor<8x1xi32>
}

// CHECK-LABEL: func @no_band_with_vnni(
// CHECK-NEXT:    qc.dense %{{[^ ]+}}, %{{[^ ]+}} :
func.func @no_band_with_vnni(%x: tensor<8x2xui8>, %w: tensor<1x2xi8>) -> tensor<8x1xi32>
    attributes {qc.target = "x86-avx512vnni"} {
  %y = qc.dense %x, %w : tensor<8x2xui8>, tensor<1x2xi8> -> tensor<8x1xi32>
  return %y : tensor<8x1xi32>
}

// CHECK-LABEL: func @signed_on_arm(
// CHECK:         qc.xor
// CHECK:         qc.dense {{.+}} : tensor<8x2xi8>, tensor<1x2xi8>
func.func @signed_on_arm(%x: tensor<8x2xui8>, %w: tensor<1x2xi8>) -> tensor<8x1xi32>
    attributes {qc.target = "aarch64-dotprod"} {
  %y = qc.dense %x, %w : tensor<8x2xui8>, tensor<1x2xi8> -> tensor<8x1xi32>
  return %y : tensor<8x1xi32>
}

// The input becomes unsigned, so its zero point is 5 + 128. The weights add up to 3 * (4 - 1).
// CHECK-LABEL: func @depthwise(
// CHECK-DAG:     %[[CORRECTION:.+]] = qc.constant dense<1197>
// CHECK-DAG:     %[[SUMS:.+]] = qc.conv {{.+}} : tensor<1x9x8xui8>
// CHECK:         qc.sub %[[SUMS]], %[[CORRECTION]]
func.func @depthwise(%x: tensor<1x9x8xi8>) -> tensor<1x7x8xi32> attributes {qc.target = "x86-avx2"} {
  %w = qc.constant dense<4> : tensor<8x3x1xi8>
  %zx = qc.constant dense<5> : tensor<i8>
  %zw = qc.constant dense<1> : tensor<i8>
  %y = "qc.conv"(%x, %w, %zx, %zw) {steps = array<i64: 1>, dilations = array<i64: 1>}
      : (tensor<1x9x8xi8>, tensor<8x3x1xi8>, tensor<i8>, tensor<i8>) -> tensor<1x7x8xi32>
  return %y : tensor<1x7x8xi32>
}
