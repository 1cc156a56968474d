// RUN: quant-opt %s --qc-legalize=targets=x86-avx2 --qc-plan --plan-emit-kernels | FileCheck %s

// CHECK:      plan.signature kernel_sizes <
// CHECK-NOT:  plan.kernel
// CHECK:      plan.dispatch @"x86-avx2.product.0" {{.+}} launch {{.+}} int8 = <16384 * rows>, int16 = <0>, f32 = <0>>
// CHECK-NEXT: plan.bare_loop @"x86-avx2.bare_loop.{{.+}}" macs {{.+}} of ui8

// The microkernel fetches the next sweep, and adds the words of two iterations before it widens them.
// CHECK:      func.func @"x86-avx2.tile_u8_4x16.1"
// CHECK:        llvm.intr.prefetch
// CHECK:        %[[FIRST:.+]] = llvm.call_intrinsic "llvm.x86.avx2.pmadd.ub.sw"
// CHECK-NEXT:   %[[SECOND:.+]] = llvm.call_intrinsic "llvm.x86.avx2.pmadd.ub.sw"
// CHECK-NEXT:   arith.addi %[[FIRST]], %[[SECOND]] : vector<16xi16>
func.func @main(%x: tensor<?x32xui8, #qc.dims<rows>>) -> tensor<?x512xi32, #qc.dims<rows>> {
  %w = qc.constant dense<1> : tensor<512x32xi8>
  %y = qc.dense %x, %w : tensor<?x32xui8, #qc.dims<rows>>, tensor<512x32xi8> -> tensor<?x512xi32, #qc.dims<rows>>
  return %y : tensor<?x512xi32, #qc.dims<rows>>
}
