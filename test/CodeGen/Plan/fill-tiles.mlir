// RUN: quant-opt %s --split-input-file --qc-legalize=targets=x86-avx2 --qc-plan | FileCheck %s

// Each of the 7 matrices meets one row of each of 12 heads, so the heads become the rows.
// CHECK:      plan.nest <7, 1, 12, 16> {
// CHECK-NEXT:   plan.view {{.+}} strides <8, {{[0-9]+}}, 56, 0>
func.func @main(%x: tensor<12x7x1x8xf32>) -> tensor<12x7x1x16xf32> {
  %keys = qc.constant dense<1.5> : tensor<1x7x8x16xf32>
  %0 = qc.broadcast %keys : tensor<1x7x8x16xf32> -> tensor<12x7x8x16xf32>
  %1 = qc.batch_matmul %x, %0 : tensor<12x7x1x8xf32>, tensor<12x7x8x16xf32> -> tensor<12x7x1x16xf32>
  return %1 : tensor<12x7x1x16xf32>
}

// -----

// Six rows fill a tile as they are.
// CHECK: plan.nest <12, 7, 6, 16> {
func.func @main(%x: tensor<12x7x6x8xf32>) -> tensor<12x7x6x16xf32> {
  %keys = qc.constant dense<1.5> : tensor<1x7x8x16xf32>
  %0 = qc.broadcast %keys : tensor<1x7x8x16xf32> -> tensor<12x7x8x16xf32>
  %1 = qc.batch_matmul %x, %0 : tensor<12x7x6x8xf32>, tensor<12x7x8x16xf32> -> tensor<12x7x6x16xf32>
  return %1 : tensor<12x7x6x16xf32>
}
