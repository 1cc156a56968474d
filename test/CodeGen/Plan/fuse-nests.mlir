// RUN: quant-opt %s --split-input-file --qc-lower-convolutions --qc-fuse-kernels --qc-build-plan \
// RUN:     --plan-fuse-nests | FileCheck %s

// The bias gets a stride for the groups.
// CHECK-LABEL: "grouped"
// CHECK:         plan.nest <2, 1, 9, 16>
// CHECK:           %[[SUMS:.+]] = plan.product
// CHECK-NEXT:      %[[VIEW:.+]] = plan.view {{.+}} strides <16, 0, 0, 1> : <weights>
// CHECK-NEXT:      %[[BIAS:.+]] = plan.load %[[VIEW]]
// CHECK-NEXT:      qc.add %[[SUMS]], %[[BIAS]]
// CHECK-NOT:     plan.nest
func.func @main(%x: tensor<1x9x64xf32> {qc.name = "grouped"}) -> tensor<1x9x32xf32>
    attributes {qc.target = "x86-avx2"} {
  %w = qc.constant dense<1.0> : tensor<32x1x32xf32>
  %b = qc.constant dense<2.0> : tensor<32xf32>
  %y = qc.conv %x, %w steps [1] dilations [1] : tensor<1x9x64xf32>, tensor<32x1x32xf32> -> tensor<1x9x32xf32>
  %z = qc.add %y, %b : tensor<1x9x32xf32>, tensor<32xf32> -> tensor<1x9x32xf32>
  return %z : tensor<1x9x32xf32>
}

// -----

// CHECK-LABEL: "upsampled"
// CHECK-NOT:     plan.alloc
// CHECK:         plan.nest <5, 2, 16>
// CHECK-NEXT:      plan.view {{.+}} strides <16, 0, 1> : <input>
// CHECK:           qc.add
// CHECK-NOT:     plan.nest
func.func @main(%x: tensor<5x1x16xf32> {qc.name = "upsampled"}, %y: tensor<10x16xf32>) -> tensor<10x16xf32>
    attributes {qc.target = "x86-avx2"} {
  %twice = qc.broadcast %x : tensor<5x1x16xf32> -> tensor<5x2x16xf32>
  %long = qc.reshape %twice : tensor<5x2x16xf32> -> tensor<10x16xf32>
  %z = qc.add %long, %y : tensor<10x16xf32>, tensor<10x16xf32> -> tensor<10x16xf32>
  return %z : tensor<10x16xf32>
}

// -----

// CHECK-LABEL: "negative_two_readers"
// CHECK:         plan.alloc
// CHECK-COUNT-3: plan.nest
func.func @main(%x: tensor<5x1x16xf32> {qc.name = "negative_two_readers"}) -> (tensor<10x16xf32>, tensor<10x16xf32>)
    attributes {qc.target = "x86-avx2"} {
  %twice = qc.broadcast %x : tensor<5x1x16xf32> -> tensor<5x2x16xf32>
  %long = qc.reshape %twice : tensor<5x2x16xf32> -> tensor<10x16xf32>
  %y = qc.neg %long : tensor<10x16xf32>
  %z = qc.exp %long : tensor<10x16xf32>
  return %y, %z : tensor<10x16xf32>, tensor<10x16xf32>
}

// -----

// CHECK-LABEL: "negative_would_gather"
// CHECK-COUNT-2: plan.nest
func.func @main(%x: tensor<16x32xf32> {qc.name = "negative_would_gather"}) -> tensor<512xf32>
    attributes {qc.target = "x86-avx2"} {
  %turned = qc.transpose %x [1, 0] : tensor<16x32xf32> -> tensor<32x16xf32>
  %flat = qc.reshape %turned : tensor<32x16xf32> -> tensor<512xf32>
  %y = qc.exp %flat : tensor<512xf32>
  return %y : tensor<512xf32>
}
