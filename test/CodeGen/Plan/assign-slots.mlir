// RUN: quant-opt %s --qc-legalize=targets=x86-avx2 --qc-plan | FileCheck %s

// The third buffer starts after the first has ended. The small one fills a gap.
// CHECK:      plan.alloc <4096> slot 0
// CHECK:      plan.alloc <4096> slot 1
// CHECK:      plan.alloc <4096> slot 0
// CHECK:      plan.alloc <64> slot 1
func.func @main(%x: tensor<16x64xf32>) -> tensor<16x1xf32> {
  %0 = qc.softmax %x : tensor<16x64xf32>
  %1 = qc.softmax %0 : tensor<16x64xf32>
  %2 = qc.softmax %1 : tensor<16x64xf32>
  %3 = qc.sum %2 axis 1 : tensor<16x64xf32> -> tensor<16x1xf32>
  %4 = qc.softmax %3 : tensor<16x1xf32>
  return %4 : tensor<16x1xf32>
}
