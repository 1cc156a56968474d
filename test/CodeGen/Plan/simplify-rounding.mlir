// RUN: quant-opt %s --split-input-file --qc-fuse-kernels --qc-build-plan --plan-simplify-rounding \
// RUN:     | FileCheck %s

// A float from the caller may be NaN, so it is not known to fit.
// CHECK-LABEL: "division"
// CHECK:         %[[SMALL:.+]] = qc.mul %[[X:[^,]+]],
// CHECK:         %[[QUOTIENT:.+]] = qc.mul_add %[[X]], %{{.+}}, %[[SMALL]]
// CHECK:         %[[ONE:.+]] = qc.constant dense<1.0
// CHECK:         qc.quantize %[[QUOTIENT]], %[[ONE]], %{{[0-9]+}} :
func.func @main(%x: tensor<64xf32> {qc.name = "division"}) -> tensor<64xui8>
    attributes {qc.target = "aarch64-dotprod"} {
  %scale = qc.constant dense<0.3> : tensor<f32>
  %zero = qc.constant dense<3> : tensor<ui8>
  %y = qc.quantize %x, %scale, %zero : tensor<64xf32>, tensor<f32>, tensor<ui8> -> tensor<64xui8>
  return %y : tensor<64xui8>
}

// -----

// CHECK-LABEL: "negative_scale_is_not_positive"
// CHECK-NOT:     qc.mul_add
// CHECK:         qc.quantize
func.func @main(%x: tensor<64xf32> {qc.name = "negative_scale_is_not_positive"}) -> tensor<64xui8>
    attributes {qc.target = "aarch64-dotprod"} {
  %scale = qc.constant dense<-0.3> : tensor<f32>
  %zero = qc.constant dense<3> : tensor<ui8>
  %y = qc.quantize %x, %scale, %zero : tensor<64xf32>, tensor<f32>, tensor<ui8> -> tensor<64xui8>
  return %y : tensor<64xui8>
}

// -----

// CHECK-LABEL: "fits"
// CHECK:         %[[LOWEST:.+]] = qc.constant dense<-128> : tensor<i8>
// CHECK:         qc.quantize %{{.+}}, %[[LOWEST]] {fits_words}
func.func @main(%x: tensor<64xi8> {qc.name = "fits"}) -> tensor<64xi8>
    attributes {qc.target = "aarch64-dotprod"} {
  %from = qc.constant dense<3.0> : tensor<f32>
  %to = qc.constant dense<0.3> : tensor<f32>
  %zero = qc.constant dense<-128> : tensor<i8>
  %0 = qc.dequantize %x, %from, %zero : tensor<64xi8>, tensor<f32>, tensor<i8> -> tensor<64xf32>
  %1 = qc.quantize %0, %to, %zero : tensor<64xf32>, tensor<f32>, tensor<i8> -> tensor<64xi8>
  return %1 : tensor<64xi8>
}

// -----

// CHECK-LABEL: "negative_too_large"
// CHECK-NOT:     fits_words
func.func @main(%x: tensor<64xi8> {qc.name = "negative_too_large"}) -> tensor<64xi8>
    attributes {qc.target = "aarch64-dotprod"} {
  %from = qc.constant dense<40.0> : tensor<f32>
  %to = qc.constant dense<0.3> : tensor<f32>
  %zero = qc.constant dense<-128> : tensor<i8>
  %0 = qc.dequantize %x, %from, %zero : tensor<64xi8>, tensor<f32>, tensor<i8> -> tensor<64xf32>
  %1 = qc.quantize %0, %to, %zero : tensor<64xf32>, tensor<f32>, tensor<i8> -> tensor<64xi8>
  return %1 : tensor<64xi8>
}

// -----

// CHECK-LABEL: "scores"
// CHECK:         %[[QUOTIENT:.+]] = qc.mul_add
// CHECK-NEXT:    %[[SHARES:.+]] = plan.softmax %[[QUOTIENT]]
// CHECK-NOT:     qc.select
// CHECK:         qc.mul %[[SHARES]],
func.func @main(%x: tensor<4x64xf32> {qc.name = "scores"}) -> tensor<4x64xui8>
    attributes {qc.target = "x86-avx2"} {
  %root = qc.constant dense<5.656854> : tensor<f32>
  %none = qc.constant dense<0.0> : tensor<f32>
  %scale = qc.constant dense<0.004> : tensor<f32>
  %zero = qc.constant dense<0> : tensor<ui8>
  %0 = qc.div %x, %root : tensor<4x64xf32>, tensor<f32> -> tensor<4x64xf32>
  %1 = qc.softmax %0 : tensor<4x64xf32>
  %2 = qc.compare ne %1, %1 : tensor<4x64xf32>, tensor<4x64xf32> -> tensor<4x64xi1>
  %3 = qc.select %2, %none, %1 : tensor<4x64xi1>, tensor<f32>, tensor<4x64xf32> -> tensor<4x64xf32>
  %4 = qc.quantize %3, %scale, %zero : tensor<4x64xf32>, tensor<f32>, tensor<ui8> -> tensor<4x64xui8>
  return %4 : tensor<4x64xui8>
}

// -----

// A product with the reciprocal could overflow where the quotient does not.
// CHECK-LABEL: "negative_small_divisor"
// CHECK:         qc.div
func.func @main(%x: tensor<4x64xf32> {qc.name = "negative_small_divisor"}) -> tensor<4x64xf32>
    attributes {qc.target = "x86-avx2"} {
  %root = qc.constant dense<0.3> : tensor<f32>
  %0 = qc.div %x, %root : tensor<4x64xf32>, tensor<f32> -> tensor<4x64xf32>
  %1 = qc.softmax %0 : tensor<4x64xf32>
  return %1 : tensor<4x64xf32>
}
