// RUN: quant-opt %s --qc-expand-int16 | FileCheck %s

// CHECK-LABEL: func @weights_are_rounded_now(
// CHECK:         %[[W:.+]] = qc.constant dense<32500> : tensor<2x4xi16>
// CHECK:         %[[CODES:.+]], %[[SCALES:.+]] = qc.round_rows %arg0 {max_l2 = 32000 : si64}
// CHECK:         %[[SUMS:.+]] = qc.dense %[[CODES]], %[[W]] : {{.+}} -> tensor<3x2xi32>
// CHECK:         %[[FLOATS:.+]] = qc.cast %[[SUMS]]
// CHECK:         %[[BOTH:.+]] = qc.mul %[[SCALES]],
// CHECK:         qc.mul %[[FLOATS]], %[[BOTH]]
func.func @weights_are_rounded_now(%x: tensor<3x4xf32>) -> tensor<3x2xf32> {
  %w = qc.constant dense<0.3> : tensor<2x4xf32>
  %y = qc.dense %x, %w int16 per_column : tensor<3x4xf32>, tensor<2x4xf32> -> tensor<3x2xf32>
  return %y : tensor<3x2xf32>
}

// CHECK-LABEL: func @scales_of_terms_move_left(
// CHECK:         %[[V:.+]], %[[SCALES:.+]] = qc.round_rows %arg1 {max_peak = 2040 : si64}
// CHECK:         %[[ROW:.+]] = qc.reshape %[[SCALES]] : {{.+}} -> tensor<1x4xf32>
// CHECK:         %[[P:.+]] = qc.mul %arg0, %[[ROW]]
// CHECK:         %[[CODES:.+]], %{{.+}} = qc.round_rows %[[P]] {max_l1 = 524288 : si64, max_peak = 32766 : si64}
// CHECK:         qc.batch_matmul %[[CODES]], %[[V]] :
func.func @scales_of_terms_move_left(%p: tensor<3x4xf32>, %v: tensor<4x2xf32>) -> tensor<3x2xf32> {
  %y = qc.batch_matmul %p, %v int16 per_term : tensor<3x4xf32>, tensor<4x2xf32> -> tensor<3x2xf32>
  return %y : tensor<3x2xf32>
}

// CHECK-LABEL: func @negative_float(
// CHECK-NOT:     qc.round_rows
func.func @negative_float(%x: tensor<3x4xf32>, %w: tensor<2x4xf32>) -> tensor<3x2xf32> {
  %y = qc.dense %x, %w : tensor<3x4xf32>, tensor<2x4xf32> -> tensor<3x2xf32>
  return %y : tensor<3x2xf32>
}
