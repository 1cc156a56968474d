// RUN: quant-opt %s --qc-assign-targets=targets=x86-avx512vnni,x86-avx2 | FileCheck %s
// RUN: not quant-opt %s --qc-assign-targets=targets=x86-sse2 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// CHECK:     func.func {{.+}} {qc.target = "x86-avx512vnni"}
// CHECK:     func.func {{.+}} {qc.target = "x86-avx2"}
// CHECK-NOT: func.func
// UNKNOWN:   names the unknown target 'x86-sse2'
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}
