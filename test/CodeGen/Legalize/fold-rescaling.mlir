// RUN: quant-opt %s --qc-fold-rescaling | FileCheck %s

// (0.5 * a + 0.25 * b) / 2
// CHECK-LABEL: func @residual(
// CHECK-SAME:    %[[A:.+]]: tensor<8xui8>, %[[B:.+]]: tensor<8xui8>
// CHECK:         %[[ONE:.+]] = qc.constant dense<1.0{{.*}}> : tensor<f32>
// CHECK:         %[[SECOND:.+]] = qc.dequantize %[[B]], %[[ONE]],
// CHECK:         %[[EIGHTH:.+]] = qc.constant dense<1.25{{0*}}e-01>
// CHECK:         %[[INNER:.+]] = qc.mul_add %[[SECOND]], %[[EIGHTH]],
// CHECK:         %[[FIRST:.+]] = qc.dequantize %[[A]], %[[ONE]],
// CHECK:         %[[QUARTER:.+]] = qc.constant dense<2.5{{0*}}e-01>
// CHECK:         %[[SUM:.+]] = qc.mul_add %[[FIRST]], %[[QUARTER]], %[[INNER]]
// CHECK:         %[[Y:.+]] = qc.quantize %[[SUM]], %[[ONE]], %{{.+}} reciprocal
// CHECK-NEXT:    return %[[Y]]
func.func @residual(%a: tensor<8xui8>, %b: tensor<8xui8>) -> tensor<8xui8> {
  %half = qc.constant dense<0.5> : tensor<f32>
  %quarter = qc.constant dense<0.25> : tensor<f32>
  %two = qc.constant dense<2.0> : tensor<f32>
  %zero = qc.constant dense<3> : tensor<ui8>
  %0 = qc.dequantize %a, %half, %zero : tensor<8xui8>, tensor<f32>, tensor<ui8> -> tensor<8xf32>
  %1 = qc.dequantize %b, %quarter, %zero : tensor<8xui8>, tensor<f32>, tensor<ui8> -> tensor<8xf32>
  %2 = qc.add %0, %1 : tensor<8xf32>, tensor<8xf32> -> tensor<8xf32>
  %3 = qc.quantize %2, %two, %zero : tensor<8xf32>, tensor<f32>, tensor<ui8> -> tensor<8xui8>
  return %3 : tensor<8xui8>
}

// The codes -128 and 127 give -32 and 31.75, plus half of the bias.
// CHECK-LABEL: func @bias_after_a_requantize(
// CHECK:         %[[ADDENDS:.+]] = qc.constant dense<[1.0{{.*}}, -2.0{{.*}}]>
// CHECK:         %[[SCALED:.+]] = qc.requantize {{.+}} -> tensor<3x2xf32>
// CHECK:         %[[CODES:.+]] = qc.round %[[SCALED]]
// CHECK:         %[[SUM:.+]] = qc.mul_add %[[CODES]], %{{.+}}, %[[ADDENDS]]
// CHECK:         %[[BYTES:.+]] = qc.quantize %[[SUM]]
// CHECK:         %[[LOWEST:.+]] = qc.constant dense<[-31, -34]>
// CHECK:         %[[RAISED:.+]] = qc.max %[[BYTES]], %[[LOWEST]]
// CHECK:         %[[HIGHEST:.+]] = qc.constant dense<[33, 30]>
// CHECK:         qc.min %[[RAISED]], %[[HIGHEST]]
func.func @bias_after_a_requantize(%sums: tensor<3x2xi32>) -> tensor<3x2xi8> {
  %half = qc.constant dense<0.5> : tensor<f32>
  %two = qc.constant dense<2.0> : tensor<f32>
  %zero = qc.constant dense<0> : tensor<i8>
  %bias = qc.constant dense<[2.0, -4.0]> : tensor<2xf32>
  %0 = qc.requantize %sums, %half, %zero : tensor<3x2xi32>, tensor<f32>, tensor<i8> -> tensor<3x2xi8>
  %1 = qc.dequantize %0, %half, %zero : tensor<3x2xi8>, tensor<f32>, tensor<i8> -> tensor<3x2xf32>
  %2 = qc.add %1, %bias : tensor<3x2xf32>, tensor<2xf32> -> tensor<3x2xf32>
  %3 = qc.quantize %2, %two, %zero : tensor<3x2xf32>, tensor<f32>, tensor<i8> -> tensor<3x2xi8>
  return %3 : tensor<3x2xi8>
}

// CHECK-LABEL: func @negative_not_affine(
// CHECK-NOT:     qc.mul_add
func.func @negative_not_affine(%a: tensor<8xui8>, %b: tensor<8xui8>) -> tensor<8xui8> {
  %half = qc.constant dense<0.5> : tensor<f32>
  %zero = qc.constant dense<3> : tensor<ui8>
  %0 = qc.dequantize %a, %half, %zero : tensor<8xui8>, tensor<f32>, tensor<ui8> -> tensor<8xf32>
  %1 = qc.dequantize %b, %half, %zero : tensor<8xui8>, tensor<f32>, tensor<ui8> -> tensor<8xf32>
  %2 = qc.mul %0, %1 : tensor<8xf32>, tensor<8xf32> -> tensor<8xf32>
  %3 = qc.quantize %2, %half, %zero : tensor<8xf32>, tensor<f32>, tensor<ui8> -> tensor<8xui8>
  return %3 : tensor<8xui8>
}

// Half of the sums are ties but for float rounding, which follows no line.
// CHECK-LABEL: func @negative_no_coefficients(
// CHECK-NOT:     qc.mul_add
func.func @negative_no_coefficients(%a: tensor<8xui8>, %b: tensor<8xui8>) -> tensor<8xui8> {
  %tenth = qc.constant dense<0.1> : tensor<f32>
  %fifth = qc.constant dense<0.2> : tensor<f32>
  %zero = qc.constant dense<3> : tensor<ui8>
  %0 = qc.dequantize %a, %tenth, %zero : tensor<8xui8>, tensor<f32>, tensor<ui8> -> tensor<8xf32>
  %1 = qc.dequantize %b, %tenth, %zero : tensor<8xui8>, tensor<f32>, tensor<ui8> -> tensor<8xf32>
  %2 = qc.add %0, %1 : tensor<8xf32>, tensor<8xf32> -> tensor<8xf32>
  %3 = qc.quantize %2, %fifth, %zero : tensor<8xf32>, tensor<f32>, tensor<ui8> -> tensor<8xui8>
  return %3 : tensor<8xui8>
}
