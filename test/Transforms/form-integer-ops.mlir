// RUN: quant-opt %s --qc-form-integer-ops | FileCheck %s --check-prefixes=CHECK,ALONE
// RUN: quant-opt %s --qc-optimize | FileCheck %s --check-prefixes=CHECK,PIPELINE

// CHECK-LABEL:    func @linear_layer(
// CHECK:            %[[ACC:.+]] = qc.dense {{.+}} zero_points {{.+}} -> tensor<1x4x2xi32>
// ALONE:            %[[SUM:.+]] = qc.bias_add %[[ACC]], %{{[^ ]+}} :
// ALONE:            qc.requantize %[[SUM]], %{{[^ ]+}}, %{{[^ ]+}} : {{.+}} -> tensor<1x4x2xui8>
// PIPELINE-NEXT:    %[[SUM:.+]] = qc.bias_add %[[ACC]], %{{.+}} axis 2
// PIPELINE-NEXT:    qc.requantize %[[SUM]], {{.+}} axis 2 : {{.+}} -> tensor<1x4x2xui8>
// CHECK-NEXT:       return
func.func @linear_layer(%x: tensor<1x4x8xui8>, %z: tensor<ui8>, %w: tensor<2x8xi8>) -> tensor<1x4x2xui8> {
  %s = qc.constant dense<0.5> : tensor<f32>
  %ws = qc.constant dense<[2.0, 4.0]> : tensor<2xf32>
  %wz = qc.constant dense<0> : tensor<i8>
  %b = qc.constant dense<[7, -7]> : tensor<2xi32>
  %bs = qc.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %bz = qc.constant dense<0> : tensor<i32>
  %lhs = qc.dequantize %x, %s, %z : tensor<1x4x8xui8>, tensor<f32>, tensor<ui8> -> tensor<1x4x8xf32>
  %rhs = qc.dequantize %w, %ws, %wz axis 0 : tensor<2x8xi8>, tensor<2xf32>, tensor<i8> -> tensor<2x8xf32>
  %bias = qc.dequantize %b, %bs, %bz axis 0 : tensor<2xi32>, tensor<2xf32>, tensor<i32> -> tensor<2xf32>
  %p = qc.dense %lhs, %rhs : tensor<1x4x8xf32>, tensor<2x8xf32> -> tensor<1x4x2xf32>
  %sum = qc.add %p, %bias : tensor<1x4x2xf32>, tensor<2xf32> -> tensor<1x4x2xf32>
  %y = qc.quantize %sum, %s, %z : tensor<1x4x2xf32>, tensor<f32>, tensor<ui8> -> tensor<1x4x2xui8>
  return %y : tensor<1x4x2xui8>
}

// CHECK-LABEL: func @negative_biases_that_cannot_join_the_sum(
// CHECK:         %[[REAL:.+]] = qc.requantize
// CHECK:         qc.bias_add %[[REAL]], {{.+}} tensor<2xf32>
// CHECK:         qc.bias_add %[[REAL]], {{.+}} tensor<2xf32>
func.func @negative_biases_that_cannot_join_the_sum(%x: tensor<2x2xi8>) -> (tensor<2x2xf32>, tensor<2x2xf32>) {
  %s = qc.constant dense<0.5> : tensor<f32>
  %own_scale = qc.constant dense<0.3> : tensor<f32>
  %z = qc.constant dense<0> : tensor<i32>
  %small = qc.constant dense<7> : tensor<2xi32>
  %huge = qc.constant dense<2147483000> : tensor<2xi32>
  %acc = qc.dense %x, %x : tensor<2x2xi8>, tensor<2x2xi8> -> tensor<2x2xi32>
  %p = qc.requantize %acc, %s : tensor<2x2xi32>, tensor<f32> -> tensor<2x2xf32>
  %b1 = qc.dequantize %small, %own_scale, %z : tensor<2xi32>, tensor<f32>, tensor<i32> -> tensor<2xf32>
  %b2 = qc.dequantize %huge, %s, %z : tensor<2xi32>, tensor<f32>, tensor<i32> -> tensor<2xf32>
  %y1 = qc.add %p, %b1 : tensor<2x2xf32>, tensor<2xf32> -> tensor<2x2xf32>
  %y2 = qc.add %b2, %p : tensor<2xf32>, tensor<2x2xf32> -> tensor<2x2xf32>
  return %y1, %y2 : tensor<2x2xf32>, tensor<2x2xf32>
}

// CHECK-LABEL: func @negative_bias_with_a_zero_point(
// CHECK:         qc.bias_add {{.+}} tensor<2xf32>
func.func @negative_bias_with_a_zero_point(%x: tensor<2x2xi8>) -> tensor<2x2xf32> {
  %s = qc.constant dense<0.5> : tensor<f32>
  %z = qc.constant dense<3> : tensor<i32>
  %integers = qc.constant dense<7> : tensor<2xi32>
  %acc = qc.dense %x, %x : tensor<2x2xi8>, tensor<2x2xi8> -> tensor<2x2xi32>
  %p = qc.requantize %acc, %s : tensor<2x2xi32>, tensor<f32> -> tensor<2x2xf32>
  %b = qc.dequantize %integers, %s, %z : tensor<2xi32>, tensor<f32>, tensor<i32> -> tensor<2xf32>
  %y = qc.add %p, %b : tensor<2x2xf32>, tensor<2xf32> -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

!bytes = tensor<?x?xui8, #qc.dims<n, n>>
!reals = tensor<?x?xf32, #qc.dims<n, n>>

// CHECK-LABEL: func @open_depth_sums_in_64_bits(
// CHECK:         qc.batch_matmul {{.+}} -> tensor<?x?xi64
func.func @open_depth_sums_in_64_bits(%x: !bytes, %s: tensor<f32>, %z: tensor<ui8>) -> !reals {
  %a = qc.dequantize %x, %s, %z : !bytes, tensor<f32>, tensor<ui8> -> !reals
  %y = qc.batch_matmul %a, %a : !reals, !reals -> !reals
  return %y : !reals
}

// CHECK-LABEL: func @bounded_depth_sums_in_32_bits(
// CHECK:         qc.batch_matmul {{.+}} -> tensor<?x?xi32
func.func @bounded_depth_sums_in_32_bits(%x: !bytes, %s: tensor<f32>, %z: tensor<ui8>) -> !reals {
  qc.require <33025 - n>, "short enough"
  %a = qc.dequantize %x, %s, %z : !bytes, tensor<f32>, tensor<ui8> -> !reals
  %y = qc.batch_matmul %a, %a : !reals, !reals -> !reals
  return %y : !reals
}

// CHECK-LABEL: func @one_more_could_overflow(
// CHECK:         qc.batch_matmul {{.+}} -> tensor<?x?xi64
func.func @one_more_could_overflow(%x: !bytes, %s: tensor<f32>, %z: tensor<ui8>) -> !reals {
  qc.require <33026 - n>, "too long"
  %a = qc.dequantize %x, %s, %z : !bytes, tensor<f32>, tensor<ui8> -> !reals
  %y = qc.batch_matmul %a, %a : !reals, !reals -> !reals
  return %y : !reals
}

// CHECK-LABEL: func @negative_scales_along_the_sum(
// CHECK:         qc.dense {{.+}} -> tensor<2x2xf32>
func.func @negative_scales_along_the_sum(%x: tensor<2x2xi8>, %s: tensor<f32>, %ws: tensor<2xf32>,
                                         %z: tensor<i8>) -> tensor<2x2xf32> {
  %a = qc.dequantize %x, %s, %z : tensor<2x2xi8>, tensor<f32>, tensor<i8> -> tensor<2x2xf32>
  %b = qc.dequantize %x, %ws, %z axis 1 : tensor<2x2xi8>, tensor<2xf32>, tensor<i8> -> tensor<2x2xf32>
  %y = qc.dense %a, %b : tensor<2x2xf32>, tensor<2x2xf32> -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

// CHECK-LABEL: func @negative_float_operand(
// CHECK:         qc.dense {{.+}} -> tensor<2x2xf32>
func.func @negative_float_operand(%x: tensor<2x2xf32>, %w: tensor<2x2xi8>, %s: tensor<f32>, %z: tensor<i8>)
    -> tensor<2x2xf32> {
  %b = qc.dequantize %w, %s, %z : tensor<2x2xi8>, tensor<f32>, tensor<i8> -> tensor<2x2xf32>
  %y = qc.dense %x, %b : tensor<2x2xf32>, tensor<2x2xf32> -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

// CHECK-LABEL: func @flattened_rows(
// CHECK-SAME:    %[[X:[^:]+]]:
// CHECK-NEXT:    %[[ACC:.+]] = qc.dense %[[X]], {{.+}} -> tensor<3x4x2xi32>
// CHECK-NEXT:    %[[REAL:.+]] = qc.requantize %[[ACC]]
// CHECK-NEXT:    %[[Y:.+]] = qc.bias_add %[[REAL]]
// CHECK-NEXT:    return %[[Y]]
func.func @flattened_rows(%x: tensor<3x4x8xui8>, %w: tensor<2x8xi8>, %s: tensor<2xf32>, %b: tensor<2xf32>)
    -> tensor<3x4x2xf32> {
  %rows = qc.reshape %x : tensor<3x4x8xui8> -> tensor<12x8xui8>
  %acc = qc.dense %rows, %w : tensor<12x8xui8>, tensor<2x8xi8> -> tensor<12x2xi32>
  %real = qc.cast %acc : tensor<12x2xi32> -> tensor<12x2xf32>
  %scaled = qc.mul %real, %s : tensor<12x2xf32>, tensor<2xf32> -> tensor<12x2xf32>
  %sum = qc.add %scaled, %b : tensor<12x2xf32>, tensor<2xf32> -> tensor<12x2xf32>
  %y = qc.reshape %sum : tensor<12x2xf32> -> tensor<3x4x2xf32>
  return %y : tensor<3x4x2xf32>
}

// CHECK-LABEL: func @a_scale_for_each_row(
// CHECK-SAME:      %[[ROWS:[^ ]+]]: tensor<2x4x1xf32>
// CHECK:         qc.dense {{.+}} -> tensor<2x4x3xi32>
// CHECK:         %[[REAL:.+]] = qc.requantize
// CHECK:         qc.mul %[[REAL]], %[[ROWS]]
func.func @a_scale_for_each_row(%rows: tensor<2x4x1xf32>, %x: tensor<2x4x8xi8>, %w: tensor<3x8xi8>) -> tensor<2x4x3xf32> {
  %s = qc.constant dense<0.5> : tensor<f32>
  %z = qc.constant dense<0> : tensor<i8>
  %unit = qc.dequantize %x, %s, %z : tensor<2x4x8xi8>, tensor<f32>, tensor<i8> -> tensor<2x4x8xf32>
  %lhs = qc.mul %unit, %rows : tensor<2x4x8xf32>, tensor<2x4x1xf32> -> tensor<2x4x8xf32>
  %rhs = qc.dequantize %w, %s, %z : tensor<3x8xi8>, tensor<f32>, tensor<i8> -> tensor<3x8xf32>
  %y = qc.dense %lhs, %rhs : tensor<2x4x8xf32>, tensor<3x8xf32> -> tensor<2x4x3xf32>
  return %y : tensor<2x4x3xf32>
}

// A convolution sums over positions too.
// CHECK-LABEL: func @negative_a_scale_for_each_position(
// CHECK:         %[[LHS:.+]] = qc.mul
// CHECK:         qc.conv %[[LHS]]
func.func @negative_a_scale_for_each_position(%rows: tensor<2x4x1xf32>, %x: tensor<2x4x8xi8>, %w: tensor<3x2x8xi8>) -> tensor<2x3x3xf32> {
  %s = qc.constant dense<0.5> : tensor<f32>
  %z = qc.constant dense<0> : tensor<i8>
  %unit = qc.dequantize %x, %s, %z : tensor<2x4x8xi8>, tensor<f32>, tensor<i8> -> tensor<2x4x8xf32>
  %lhs = qc.mul %unit, %rows : tensor<2x4x8xf32>, tensor<2x4x1xf32> -> tensor<2x4x8xf32>
  %rhs = qc.dequantize %w, %s, %z : tensor<3x2x8xi8>, tensor<f32>, tensor<i8> -> tensor<3x2x8xf32>
  %y = qc.conv %lhs, %rhs steps [1] dilations [1] : tensor<2x4x8xf32>, tensor<3x2x8xf32> -> tensor<2x3x3xf32>
  return %y : tensor<2x3x3xf32>
}
