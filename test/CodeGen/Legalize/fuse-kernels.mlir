// RUN: quant-opt %s --qc-fuse-kernels | FileCheck %s

!bytes = tensor<8x16xui8>
!sums = tensor<8x16xi32>
!reals = tensor<8x16xf32>

// CHECK-LABEL: func @epilogue(
// CHECK-NEXT:    qc.kernel -> tensor<8x16xui8> {
// CHECK-NEXT:      qc.dense
// CHECK-NEXT:      qc.requantize
// CHECK-NEXT:      qc.gelu
// CHECK-NEXT:      qc.quantize
// CHECK-NEXT:      qc.yield
func.func @epilogue(%x: !bytes, %w: tensor<16x16xi8>, %s: tensor<f32>, %z: tensor<ui8>) -> !bytes {
  %0 = qc.dense %x, %w : !bytes, tensor<16x16xi8> -> !sums
  %1 = qc.requantize %0, %s : !sums, tensor<f32> -> !reals
  %2 = qc.gelu %1 : !reals
  %3 = qc.quantize %2, %s, %z : !reals, tensor<f32>, tensor<ui8> -> !bytes
  return %3 : !bytes
}

// CHECK-LABEL: func @norm_feeds_residual_and_quantize(
// CHECK-NEXT:    %[[BOTH:.+]]:2 = qc.kernel -> tensor<8x16xf32>, tensor<8x16xui8> {
// CHECK-NEXT:      %[[NORM:.+]] = qc.layer_norm
// CHECK-NEXT:      %[[BYTES:.+]] = qc.quantize %[[NORM]]
// CHECK-NEXT:      qc.yield %[[NORM]], %[[BYTES]]
// CHECK:         qc.dense %[[BOTH]]#1
// CHECK:         qc.add %{{.+}}, %[[BOTH]]#0
func.func @norm_feeds_residual_and_quantize(%x: !reals, %w: tensor<16x16xi8>, %s: tensor<f32>,
                                            %z: tensor<ui8>) -> !reals {
  %0 = qc.layer_norm %x epsilon 1.0e-5 : !reals
  %1 = qc.quantize %0, %s, %z : !reals, tensor<f32>, tensor<ui8> -> !bytes
  %2 = qc.dense %1, %w : !bytes, tensor<16x16xi8> -> !sums
  %3 = qc.requantize %2, %s : !sums, tensor<f32> -> !reals
  %4 = qc.add %3, %0 : !reals, !reals -> !reals
  return %4 : !reals
}

// The order of the elements plays no part in a range.
// CHECK-LABEL: func @range(
// CHECK-NEXT:    qc.kernel -> tensor<8x16xf32>, tensor<2xf32> {
// CHECK-NEXT:      %[[VALUES:.+]] = qc.softmax
// CHECK-NEXT:      qc.value_range %[[VALUES]]
func.func @range(%x: !reals) -> (tensor<128xf32>, tensor<2xf32>) {
  %0 = qc.softmax %x : !reals
  %1 = qc.reshape %0 : !reals -> tensor<128xf32>
  %2 = qc.value_range %1 : tensor<128xf32> -> tensor<2xf32>
  return %1, %2 : tensor<128xf32>, tensor<2xf32>
}

// CHECK-LABEL: func @negative_range_of_a_part(
// CHECK:         qc.kernel -> tensor<2xf32> {
// CHECK-NEXT:      qc.value_range
func.func @negative_range_of_a_part(%x: !reals) -> tensor<2xf32> {
  %0 = qc.softmax %x : !reals
  %1 = qc.slice %0 axis 0 from <0> step 1 : !reals -> tensor<4x16xf32>
  %2 = qc.value_range %1 : tensor<4x16xf32> -> tensor<2xf32>
  return %2 : tensor<2xf32>
}

// CHECK-LABEL: func @cheap_ops_are_repeated(
// CHECK:         qc.dequantize
// CHECK-NEXT:    qc.softmax
// CHECK:         qc.dequantize
// CHECK-NEXT:    qc.sum
func.func @cheap_ops_are_repeated(%x: !bytes, %s: tensor<f32>, %z: tensor<ui8>)
    -> (!reals, tensor<8x1xf32>) {
  %0 = qc.dequantize %x, %s, %z : !bytes, tensor<f32>, tensor<ui8> -> !reals
  %1 = qc.softmax %0 : !reals
  %2 = qc.sum %0 axis 1 : !reals -> tensor<8x1xf32>
  return %1, %2 : !reals, tensor<8x1xf32>
}

// The sum needs an element of the first result that its kernel may not have computed yet.
// CHECK-LABEL: func @negative_reads_another_point(
// CHECK:         qc.kernel -> tensor<16x16xf32> {
// CHECK-NEXT:      qc.softmax
// CHECK-NEXT:      qc.yield
func.func @negative_reads_another_point(%x: tensor<16x16xf32>) -> tensor<16x16xf32> {
  %0 = qc.softmax %x : tensor<16x16xf32>
  %1 = qc.transpose %0 [1, 0] : tensor<16x16xf32> -> tensor<16x16xf32>
  %2 = qc.add %0, %1 : tensor<16x16xf32>, tensor<16x16xf32> -> tensor<16x16xf32>
  return %2 : tensor<16x16xf32>
}

// The first product stores bytes, and not the floats of its part of the sum.
// CHECK-LABEL: func @rescaled_bytes_stay_bytes(
// CHECK:         qc.kernel -> tensor<4x4xui8> {
// CHECK:         qc.kernel -> tensor<4x4xf32> {
// CHECK-NOT:     qc.kernel
// CHECK-COUNT-2:   qc.mul_add
func.func @rescaled_bytes_stay_bytes(%x: tensor<4x4xf32>, %s: tensor<f32>, %z: tensor<ui8>)
    -> tensor<4x4xf32> {
  %0 = qc.dense %x, %x : tensor<4x4xf32>, tensor<4x4xf32> -> tensor<4x4xf32>
  %1 = qc.quantize %0, %s, %z : tensor<4x4xf32>, tensor<f32>, tensor<ui8> -> tensor<4x4xui8>
  %2 = qc.dense %x, %x : tensor<4x4xf32>, tensor<4x4xf32> -> tensor<4x4xf32>
  %3 = qc.dequantize %1, %s, %z : tensor<4x4xui8>, tensor<f32>, tensor<ui8> -> tensor<4x4xf32>
  %4 = qc.mul_add %3, %s, %s : tensor<4x4xf32>, tensor<f32>, tensor<f32> -> tensor<4x4xf32>
  %5 = qc.mul_add %2, %s, %4 : tensor<4x4xf32>, tensor<f32>, tensor<4x4xf32> -> tensor<4x4xf32>
  return %5 : tensor<4x4xf32>
}

// CHECK-LABEL: func @negative_image_of_few_channels(
// CHECK:         qc.dense
// CHECK-NEXT:    qc.yield
// CHECK:         qc.exp
func.func @negative_image_of_few_channels(%x: tensor<1x8x8x16xf32>, %w: tensor<2x16xf32>) -> tensor<1x8x8x2xf32> {
  %0 = qc.dense %x, %w : tensor<1x8x8x16xf32>, tensor<2x16xf32> -> tensor<1x8x8x2xf32>
  %1 = qc.exp %0 : tensor<1x8x8x2xf32>
  return %1 : tensor<1x8x8x2xf32>
}
