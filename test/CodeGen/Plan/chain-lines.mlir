// RUN: quant-opt %s --split-input-file --qc-legalize=targets=x86-avx2 --qc-build-plan --plan-schedule-products \
// RUN:     --plan-pack-products --plan-chain-lines | FileCheck %s

// CHECK-LABEL: "widen_and_narrow"
// CHECK:         %[[X:.+]] = plan.input 0
// CHECK-NOT:     plan.alloc
// CHECK:         plan.line_chain <2> x <64>
// CHECK-DAG:       %[[FROM:.+]] = plan.line_of %[[X]] strides <262144, 4096>
// CHECK-DAG:       %[[WIDE:.+]] = plan.line_buffer <32768>
// CHECK:           plan.nest <1, 1, 64, 128>
// CHECK:             plan.view %[[FROM]]
// CHECK:           plan.nest <1, 1, 64, 16>
// CHECK:             plan.view %[[WIDE]]
func.func @main(%x: tensor<2x64x64x16xf32> {qc.name = "widen_and_narrow"}) -> tensor<2x64x64x16xf32> {
  %up = qc.constant dense<1.0> : tensor<128x16xf32>
  %down = qc.constant dense<2.0> : tensor<16x128xf32>
  %y = qc.dense %x, %up : tensor<2x64x64x16xf32>, tensor<128x16xf32> -> tensor<2x64x64x128xf32>
  %z = qc.dense %y, %down : tensor<2x64x64x128xf32>, tensor<16x128xf32> -> tensor<2x64x64x16xf32>
  return %z : tensor<2x64x64x16xf32>
}

// -----

// CHECK-LABEL: "negative_fits_the_cache"
// CHECK-NOT:     plan.line_chain
func.func @main(%x: tensor<2x16x16x16xf32> {qc.name = "negative_fits_the_cache"}) -> tensor<2x16x16x16xf32> {
  %up = qc.constant dense<1.0> : tensor<128x16xf32>
  %down = qc.constant dense<2.0> : tensor<16x128xf32>
  %y = qc.dense %x, %up : tensor<2x16x16x16xf32>, tensor<128x16xf32> -> tensor<2x16x16x128xf32>
  %z = qc.dense %y, %down : tensor<2x16x16x128xf32>, tensor<16x128xf32> -> tensor<2x16x16x16xf32>
  return %z : tensor<2x16x16x16xf32>
}

// -----

// CHECK-LABEL: "negative_needs_another_line"
// CHECK-NOT:     plan.line_chain
func.func @main(%x: tensor<2x64x64x16xf32> {qc.name = "negative_needs_another_line"}) -> tensor<2x64x64x128xf32> {
  %up = qc.constant dense<1.0> : tensor<128x16xf32>
  %y = qc.dense %x, %up : tensor<2x64x64x16xf32>, tensor<128x16xf32> -> tensor<2x64x64x128xf32>
  %flipped = qc.slice %y axis 1 from <63> step -1 : tensor<2x64x64x128xf32> -> tensor<2x64x64x128xf32>
  %z = qc.exp %flipped : tensor<2x64x64x128xf32>
  return %z : tensor<2x64x64x128xf32>
}
