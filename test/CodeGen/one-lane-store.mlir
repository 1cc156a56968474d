// RUN: quantc compile %s --target x86-amx,x86-avx512vnni,x86-avx512 --emit asm -o - | FileCheck %s

// The seventeenth byte of a row is stored as one byte, although it is narrowed from four.
// CHECK-COUNT-3: {{vpextrb \$0, %xmm[0-9]+|movb %[a-z0-9]+}}, {{[0-9]*}}(%r

func.func @main(%x: tensor<17xi32>) -> tensor<17xi8> {
  %y = qc.cast %x : tensor<17xi32> -> tensor<17xi8>
  return %y : tensor<17xi8>
}
