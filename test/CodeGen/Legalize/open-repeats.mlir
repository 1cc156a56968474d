// RUN: quant-opt %s --qc-legalize=targets=x86-avx512vnni | FileCheck %s

// `n` is 1 or 4. Sums of the matrices before they are repeated would not broadcast with the zero points.
// CHECK: qc.sum {{.*}} -> tensor<4x1x3xi32>
func.func @main(%a: tensor<4x2x5xi8>, %b: tensor<?x5x3xi8, #qc.dims<n>>, %zeros: tensor<4x1x1xi8>)
    -> tensor<4x2x3xi32> {
  %zero = qc.constant dense<0> : tensor<i8>
  %all = qc.broadcast %b : tensor<?x5x3xi8, #qc.dims<n>> -> tensor<4x5x3xi8>
  %0 = qc.batch_matmul %a, %all zero_points %zeros, %zero
      : tensor<4x2x5xi8>, tensor<4x5x3xi8>, tensor<4x1x1xi8>, tensor<i8> -> tensor<4x2x3xi32>
  return %0 : tensor<4x2x3xi32>
}
