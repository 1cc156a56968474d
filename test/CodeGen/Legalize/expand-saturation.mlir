// RUN: quant-opt %s --qc-expand-saturation | FileCheck %s

// CHECK-LABEL: func @sum(
// CHECK:         %[[WRAPPED:.+]] = qc.sum %{{.+}} axis 0 : tensor<8xi32>
// CHECK:         %[[ESTIMATE:.+]] = qc.sum %{{.+}} axis 0 : tensor<8xf64>
// CHECK:         %[[CLAMPED:.+]] = qc.cast %[[ESTIMATE]]
// CHECK:         qc.select %{{.+}}, %[[CLAMPED]], %[[WRAPPED]]
func.func @sum(%x: tensor<8xi32>) -> tensor<1xi32> {
  %y = qc.sum %x axis 0 saturating : tensor<8xi32> -> tensor<1xi32>
  return %y : tensor<1xi32>
}

// CHECK-LABEL: func @negative_wraps(
// CHECK-NEXT:    qc.reduce_mul
// CHECK-NEXT:    return
func.func @negative_wraps(%x: tensor<8xi32>) -> tensor<1xi32> {
  %y = qc.reduce_mul %x axis 0 : tensor<8xi32> -> tensor<1xi32>
  return %y : tensor<1xi32>
}
