// RUN: quant-opt %s --qc-use-int16 | FileCheck %s

// The values are summed over tokens, so each token has a scale of its own.
// CHECK-LABEL: func @attention(
// CHECK:         qc.batch_matmul {{.+}} int16 per_column
// CHECK:         qc.batch_matmul {{.+}} int16 per_term
func.func @attention(%q: tensor<2x32x32xf32>, %k: tensor<2x32x32xf32>, %v: tensor<2x32x32xf32>)
    -> tensor<2x32x32xf32> {
  %scores = qc.batch_matmul %q, %k : tensor<2x32x32xf32>, tensor<2x32x32xf32> -> tensor<2x32x32xf32>
  %p = qc.softmax %scores : tensor<2x32x32xf32>
  %y = qc.batch_matmul %p, %v : tensor<2x32x32xf32>, tensor<2x32x32xf32> -> tensor<2x32x32xf32>
  return %y : tensor<2x32x32xf32>
}

// CHECK-LABEL: func @negative_depthwise(
// CHECK-NOT:     int16
func.func @negative_depthwise(%x: tensor<1x40x32xf32>, %w: tensor<32x31x1xf32>) -> tensor<1x10x32xf32> {
  %y = qc.conv %x, %w steps [1] dilations [1]
      : tensor<1x40x32xf32>, tensor<32x31x1xf32> -> tensor<1x10x32xf32>
  return %y : tensor<1x10x32xf32>
}

// Keys from an encoder depend on no input of this run, and are no weights all the same.
// CHECK-LABEL: func @negative_constant_state(
// CHECK-NOT:     int16
func.func @negative_constant_state(%tokens: tensor<?xi64, #qc.dims<new>>,
    %earlier: tensor<?xi64, #qc.dims<past>>, %query: tensor<1x32xf32>) -> tensor<1x64xf32>
    attributes {qc.context = 100} {
  %state = qc.state "past" -> "present" constant : !qc.state<tensor<32x64xf32>>
  %keys = qc.state_read %state : !qc.state<tensor<32x64xf32>> -> tensor<32x64xf32>
  %y = qc.batch_matmul %query, %keys : tensor<1x32xf32>, tensor<32x64xf32> -> tensor<1x64xf32>
  return %y : tensor<1x64xf32>
}
