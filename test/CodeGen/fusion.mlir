// RUN: quantc compile %s --target x86-avx512vnni --emit llvm -o - | FileCheck %s

// Two layers with all that follows their products fused in, in one kernel that both share.
// CHECK:      @qc.kernels = internal constant [2 x ptr] [ptr @x86-avx512vnni.product.{{.+}}.bare_loop.

!bytes = tensor<?x64xui8, #qc.dims<rows>>
!sums = tensor<?x64xi32, #qc.dims<rows>>
!reals = tensor<?x64xf32, #qc.dims<rows>>

func.func @main(%x: !bytes) -> !bytes {
  %w1 = qc.constant dense<1> : tensor<64x64xi8>
  %w2 = qc.constant dense<2> : tensor<64x64xi8>
  %s = qc.constant dense<0.5> : tensor<f32>
  %z = qc.constant dense<3> : tensor<ui8>
  %a1 = qc.dense %x, %w1 : !bytes, tensor<64x64xi8> -> !sums
  %r1 = qc.requantize %a1, %s : !sums, tensor<f32> -> !reals
  %g1 = qc.gelu %r1 : !reals
  %q1 = qc.quantize %g1, %s, %z : !reals, tensor<f32>, tensor<ui8> -> !bytes
  %a2 = qc.dense %q1, %w2 : !bytes, tensor<64x64xi8> -> !sums
  %r2 = qc.requantize %a2, %s : !sums, tensor<f32> -> !reals
  %g2 = qc.gelu %r2 : !reals
  %q2 = qc.quantize %g2, %s, %z : !reals, tensor<f32>, tensor<ui8> -> !bytes
  return %q2 : !bytes
}
