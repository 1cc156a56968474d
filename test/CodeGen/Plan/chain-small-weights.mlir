// RUN: quant-opt %s --split-input-file --qc-legalize=targets=x86-avx2 --qc-plan | FileCheck %s

// CHECK:      plan.chain <1> x <2 * n> by 384 {
// CHECK-NEXT:   plan.row_buffer <512>
// CHECK-COUNT-2: plan.tiled_product
func.func @main(%x: tensor<2x?x32xf32, #qc.dims<n>>) -> tensor<2x?x32xf32, #qc.dims<n>> {
  %up = qc.constant dense<1.0> : tensor<128x32xf32>
  %down = qc.constant dense<1.0> : tensor<32x128xf32>
  %0 = qc.dense %x, %up : tensor<2x?x32xf32, #qc.dims<n>>, tensor<128x32xf32> -> tensor<2x?x128xf32, #qc.dims<n>>
  %1 = qc.dense %0, %down : tensor<2x?x128xf32, #qc.dims<n>>, tensor<32x128xf32> -> tensor<2x?x32xf32, #qc.dims<n>>
  return %1 : tensor<2x?x32xf32, #qc.dims<n>>
}

// -----

// Each is small enough alone, but not both.
// CHECK:     plan.variant
// CHECK-NOT: plan.chain
func.func @main(%x: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %up = qc.constant dense<0.1> : tensor<512x64xf32>
  %down = qc.constant dense<0.1> : tensor<64x512xf32>
  %0 = qc.dense %x, %up : tensor<64x64xf32>, tensor<512x64xf32> -> tensor<64x512xf32>
  %1 = qc.dense %0, %down : tensor<64x512xf32>, tensor<64x512xf32> -> tensor<64x64xf32>
  return %1 : tensor<64x64xf32>
}
