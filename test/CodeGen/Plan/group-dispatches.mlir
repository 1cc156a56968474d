// RUN: quant-opt %s --split-input-file --qc-legalize=targets=x86-avx2 --qc-plan | FileCheck %s
// RUN: quant-opt %s --split-input-file --qc-legalize=targets=x86-avx2 --qc-build-plan \
// RUN:     --plan-outline-kernels --plan-group-dispatches=reach=0 | FileCheck %s --check-prefix=NONE

// NONE-NOT: plan.together

// The sum moves ahead of the third softmax, and takes its buffer along. What runs together
// shares no slot, though the first softmax's result is not needed after the second.
// CHECK:      plan.dispatch {{.*}} "rows: qc.softmax"
// CHECK:      plan.alloc <4096> slot 1
// CHECK:      plan.alloc <64> slot 2
// CHECK-NEXT: plan.together {
// CHECK-NEXT:   "rows: qc.softmax"
// CHECK-NEXT:   "reduction: qc.sum"
// CHECK-NEXT: }
// CHECK-NEXT: plan.together {
// CHECK-NEXT:   "rows: qc.softmax"
// CHECK-NEXT:   "rows: qc.softmax"
// CHECK-NEXT: }
func.func @main(%x: tensor<16x64xf32>) -> (tensor<16x64xf32>, tensor<16x1xf32>) {
  %0 = qc.softmax %x : tensor<16x64xf32>
  %1 = qc.softmax %0 : tensor<16x64xf32>
  %2 = qc.softmax %1 : tensor<16x64xf32>
  %3 = qc.sum %0 axis 1 : tensor<16x64xf32> -> tensor<16x1xf32>
  %4 = qc.softmax %3 : tensor<16x1xf32>
  return %2, %4 : tensor<16x64xf32>, tensor<16x1xf32>
}

// -----

// A lookup can fail, so nothing passes it.
// CHECK-NOT: plan.together
func.func @main(%x: tensor<16x64xf32>, %ids: tensor<3xi64>) -> (tensor<16x64xf32>, tensor<3x64xf32>, tensor<16x1xf32>) {
  %0 = qc.softmax %x : tensor<16x64xf32>
  %1 = qc.gather %x, %ids axis 0 : tensor<16x64xf32>, tensor<3xi64> -> tensor<3x64xf32>
  %2 = qc.sum %x axis 1 : tensor<16x64xf32> -> tensor<16x1xf32>
  return %0, %1, %2 : tensor<16x64xf32>, tensor<3x64xf32>, tensor<16x1xf32>
}
