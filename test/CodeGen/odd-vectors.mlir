// RUN: quantc compile %s --target x86-avx512vnni --emit asm -o - | FileCheck %s --implicit-check-not=vinsertps

// The loop carries 48 totals in three registers, and not as scalars.
// CHECK-COUNT-3: vaddps {{.*}}%zmm

func.func @main(%x: tensor<100x48xf32>) -> tensor<1x48xf32> {
  %y = qc.sum %x axis 0 : tensor<100x48xf32> -> tensor<1x48xf32>
  return %y : tensor<1x48xf32>
}
