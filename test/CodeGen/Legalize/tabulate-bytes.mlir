// RUN: quant-opt %s --qc-tabulate-bytes | FileCheck %s

// The table is round(sqrt(x)), and needs none of the three ops.
// CHECK-LABEL: func @between_bytes(
// CHECK-NOT:     qc.{{dequantize|sqrt}}
// CHECK:         %[[Y:.+]] = qc.map_bytes %{{.+}} [0, 1, 1, 2, 2, 2, 2, 3, {{.+}}, 16] :
// CHECK-NEXT:    return %[[Y]]
func.func @between_bytes(%x: tensor<8xui8>) -> tensor<8xui8> {
  %one = qc.constant dense<1.0> : tensor<f32>
  %zero = qc.constant dense<0> : tensor<ui8>
  %0 = qc.dequantize %x, %one, %zero : tensor<8xui8>, tensor<f32>, tensor<ui8> -> tensor<8xf32>
  %1 = qc.sqrt %0 : tensor<8xf32>
  %2 = qc.quantize %1, %one, %zero : tensor<8xf32>, tensor<f32>, tensor<ui8> -> tensor<8xui8>
  return %2 : tensor<8xui8>
}

// CHECK-LABEL: func @negative_scale_from_the_caller(
// CHECK-NOT:     qc.map_bytes
func.func @negative_scale_from_the_caller(%x: tensor<8xui8>, %scale: tensor<f32>) -> tensor<8xui8> {
  %zero = qc.constant dense<0> : tensor<ui8>
  %0 = qc.dequantize %x, %scale, %zero : tensor<8xui8>, tensor<f32>, tensor<ui8> -> tensor<8xf32>
  %1 = qc.sqrt %0 : tensor<8xf32>
  %2 = qc.quantize %1, %scale, %zero : tensor<8xf32>, tensor<f32>, tensor<ui8> -> tensor<8xui8>
  return %2 : tensor<8xui8>
}

// CHECK-LABEL: func @negative_two_sources(
// CHECK-NOT:     qc.map_bytes
func.func @negative_two_sources(%a: tensor<8xui8>, %b: tensor<8xui8>) -> tensor<8xui8> {
  %0 = qc.cast %a : tensor<8xui8> -> tensor<8xf32>
  %1 = qc.cast %b : tensor<8xui8> -> tensor<8xf32>
  %2 = qc.div %0, %1 : tensor<8xf32>, tensor<8xf32> -> tensor<8xf32>
  %3 = qc.cast %2 : tensor<8xf32> -> tensor<8xui8>
  return %3 : tensor<8xui8>
}

// CHECK-LABEL: func @negative_only_integers(
// CHECK-NOT:     qc.map_bytes
func.func @negative_only_integers(%x: tensor<8xi8>) -> tensor<8xi8> {
  %y = qc.abs %x : tensor<8xi8>
  return %y : tensor<8xi8>
}
