// RUN: quant-opt %s --qc-propagate-boundaries | FileCheck %s
// RUN: quant-opt %s --qc-optimize | FileCheck %s

// CHECK-LABEL: func @axis_follows_the_moves(
// CHECK:         qc.transpose {{.+}} -> tensor<4x6xi8>
// CHECK-NEXT:    qc.reshape {{.+}} -> tensor<1x4x2x3xi8>
// CHECK-NEXT:    qc.slice {{.+}} -> tensor<1x4x2x2xi8>
// CHECK-NEXT:    %[[BYTES:.+]] = qc.gather {{.+}} -> tensor<4x2x2xi8>
// CHECK-NEXT:    qc.dequantize %[[BYTES]], {{.+}} axis 0
func.func @axis_follows_the_moves(%x: tensor<6x4xi8>, %s: tensor<4xf32>, %z: tensor<i8>, %i: tensor<i64>)
    -> tensor<4x2x2xf32> {
  %a = qc.dequantize %x, %s, %z axis 1 : tensor<6x4xi8>, tensor<4xf32>, tensor<i8> -> tensor<6x4xf32>
  %b = qc.transpose %a [1, 0] : tensor<6x4xf32> -> tensor<4x6xf32>
  %c = qc.reshape %b : tensor<4x6xf32> -> tensor<1x4x2x3xf32>
  %d = qc.slice %c axis 3 from <1> step 1 : tensor<1x4x2x3xf32> -> tensor<1x4x2x2xf32>
  %e = qc.gather %d, %i axis 0 : tensor<1x4x2x2xf32>, tensor<i64> -> tensor<4x2x2xf32>
  return %e : tensor<4x2x2xf32>
}

// CHECK-LABEL: func @negative_moves_break_the_axis(
// CHECK-NEXT:    %[[REAL:.+]] = qc.dequantize
// CHECK-NEXT:    qc.reshape %[[REAL]]
// CHECK-NEXT:    qc.slice %[[REAL]]
// CHECK-NEXT:    qc.gather %[[REAL]]
func.func @negative_moves_break_the_axis(%x: tensor<2x4xi8>, %s: tensor<4xf32>, %z: tensor<i8>,
                                         %i: tensor<4xi64>)
    -> (tensor<4x2xf32>, tensor<2x4xf32>, tensor<2x4xf32>) {
  %a = qc.dequantize %x, %s, %z axis 1 : tensor<2x4xi8>, tensor<4xf32>, tensor<i8> -> tensor<2x4xf32>
  %b = qc.reshape %a : tensor<2x4xf32> -> tensor<4x2xf32>
  %c = qc.slice %a axis 1 from <3> step -1 : tensor<2x4xf32> -> tensor<2x4xf32>
  %d = qc.gather %a, %i axis 1 : tensor<2x4xf32>, tensor<4xi64> -> tensor<2x4xf32>
  return %b, %c, %d : tensor<4x2xf32>, tensor<2x4xf32>, tensor<2x4xf32>
}

// CHECK-LABEL: func @quantize_rises(
// CHECK-NEXT:    %[[BYTES:.+]] = qc.quantize {{.+}} axis 1 reciprocal
// CHECK-NEXT:    qc.transpose %[[BYTES]]
func.func @quantize_rises(%x: tensor<2x4xf32>, %s: tensor<4xf32>, %z: tensor<i8>) -> tensor<4x2xi8> {
  %a = qc.transpose %x [1, 0] : tensor<2x4xf32> -> tensor<4x2xf32>
  %q = qc.quantize %a, %s, %z axis 0 reciprocal : tensor<4x2xf32>, tensor<4xf32>, tensor<i8> -> tensor<4x2xi8>
  return %q : tensor<4x2xi8>
}

// CHECK-LABEL: func @round_trip_through_concat(
// CHECK-NEXT:    %[[JOINED:.+]] = qc.concat {{.+}} -> tensor<4xi8>
// CHECK-NEXT:    return %[[JOINED]]
func.func @round_trip_through_concat(%x: tensor<2xi8>, %y: tensor<2xi8>, %z: tensor<i8>) -> tensor<4xi8> {
  %s = qc.constant dense<0.1> : tensor<f32>
  %a = qc.dequantize %x, %s, %z : tensor<2xi8>, tensor<f32>, tensor<i8> -> tensor<2xf32>
  %b = qc.dequantize %y, %s, %z : tensor<2xi8>, tensor<f32>, tensor<i8> -> tensor<2xf32>
  %c = qc.concat %a, %b axis 0 : tensor<2xf32>, tensor<2xf32> -> tensor<4xf32>
  %q = qc.quantize %c, %s, %z : tensor<4xf32>, tensor<f32>, tensor<i8> -> tensor<4xi8>
  return %q : tensor<4xi8>
}

// CHECK-LABEL: func @negative_round_trips_that_change_values(
// CHECK:         qc.dequantize
// CHECK-NEXT:    qc.quantize
// CHECK-NEXT:    qc.dequantize
// CHECK-NEXT:    qc.quantize
func.func @negative_round_trips_that_change_values(%x: tensor<2xi8>, %z: tensor<i8>) -> tensor<2xi8> {
  %s = qc.constant dense<0.1> : tensor<f32>
  %other = qc.constant dense<0.2> : tensor<f32>
  %zero = qc.constant dense<0.0> : tensor<f32>
  %a = qc.dequantize %x, %s, %z : tensor<2xi8>, tensor<f32>, tensor<i8> -> tensor<2xf32>
  %b = qc.quantize %a, %other, %z : tensor<2xf32>, tensor<f32>, tensor<i8> -> tensor<2xi8>
  %c = qc.dequantize %b, %zero, %z : tensor<2xi8>, tensor<f32>, tensor<i8> -> tensor<2xf32>
  %d = qc.quantize %c, %zero, %z : tensor<2xf32>, tensor<f32>, tensor<i8> -> tensor<2xi8>
  return %d : tensor<2xi8>
}

// CHECK-LABEL: func @relu_on_integers(
// CHECK:         %[[CLAMPED:.+]] = qc.max {{.+}} -> tensor<2xi8>
// CHECK-NEXT:    qc.dequantize %[[CLAMPED]]
func.func @relu_on_integers(%x: tensor<2xi8>, %z: tensor<i8>) -> tensor<2xf32> {
  %s = qc.constant dense<0.1> : tensor<f32>
  %zero = qc.constant dense<0.0> : tensor<f32>
  %a = qc.dequantize %x, %s, %z : tensor<2xi8>, tensor<f32>, tensor<i8> -> tensor<2xf32>
  %y = qc.max %a, %zero : tensor<2xf32>, tensor<f32> -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// CHECK-LABEL: func @relu_goes_only_if_the_clamp_repeats_it(
// CHECK-SAME:    %[[X:[^:]+]]:
// CHECK:         %[[RELU:.+]] = qc.max
// CHECK-NEXT:    qc.quantize %[[X]], {{.+}} -> tensor<2xui8>
// CHECK-NEXT:    qc.quantize %[[RELU]], {{.+}} -> tensor<2xi8>
func.func @relu_goes_only_if_the_clamp_repeats_it(%x: tensor<2xf32>) -> (tensor<2xui8>, tensor<2xi8>) {
  %s = qc.constant dense<0.1> : tensor<f32>
  %zero = qc.constant dense<0.0> : tensor<f32>
  %lowest = qc.constant dense<0> : tensor<ui8>
  %middle = qc.constant dense<0> : tensor<i8>
  %relu = qc.max %x, %zero : tensor<2xf32>, tensor<f32> -> tensor<2xf32>
  %a = qc.quantize %relu, %s, %lowest : tensor<2xf32>, tensor<f32>, tensor<ui8> -> tensor<2xui8>
  %b = qc.quantize %relu, %s, %middle : tensor<2xf32>, tensor<f32>, tensor<i8> -> tensor<2xi8>
  return %a, %b : tensor<2xui8>, tensor<2xi8>
}

// CHECK-LABEL: func @padding_and_pooling(
// CHECK:         %[[ZERO:.+]] = qc.constant dense<7>
// CHECK:         qc.pad %{{.+}}, %[[ZERO]]
// CHECK:         qc.reduce_max {{.+}} -> tensor<2x1xui8>
// CHECK:         qc.dequantize
func.func @padding_and_pooling(%x: tensor<3xui8>) -> tensor<2x1xf32> {
  %s = qc.constant dense<0.5> : tensor<f32>
  %z = qc.constant dense<7> : tensor<ui8>
  %fill = qc.constant dense<0.0> : tensor<f32>
  %d = qc.dequantize %x, %s, %z : tensor<3xui8>, tensor<f32>, tensor<ui8> -> tensor<3xf32>
  %p = qc.pad %d, %fill before <1> : tensor<3xf32>, tensor<f32> -> tensor<4xf32>
  %w = qc.window %p axis 0 step 2 dilation 1 : tensor<4xf32> -> tensor<2x2xf32>
  %y = qc.reduce_max %w axis 1 : tensor<2x2xf32> -> tensor<2x1xf32>
  return %y : tensor<2x1xf32>
}

// CHECK-LABEL: func @negative_padding_is_not_zero(
// CHECK:         qc.pad {{.+}} -> tensor<4xf32>
func.func @negative_padding_is_not_zero(%x: tensor<3xui8>, %z: tensor<ui8>) -> tensor<4xf32> {
  %s = qc.constant dense<0.5> : tensor<f32>
  %d = qc.dequantize %x, %s, %z : tensor<3xui8>, tensor<f32>, tensor<ui8> -> tensor<3xf32>
  %p = qc.pad %d, %s before <1> : tensor<3xf32>, tensor<f32> -> tensor<4xf32>
  return %p : tensor<4xf32>
}

// CHECK-LABEL: func @row_scales_sink_below_a_transpose(
// CHECK:         %[[BYTES:.+]] = qc.transpose {{.+}} -> tensor<2x4x3xi8>
// CHECK:         %[[UNIT:.+]] = qc.dequantize %[[BYTES]]
// CHECK:         qc.mul %[[UNIT]]
func.func @row_scales_sink_below_a_transpose(%x: tensor<2x3x4xi8>, %s: tensor<f32>, %z: tensor<i8>, %rows: tensor<2x1x1xf32>) -> tensor<2x4x3xf32> {
  %unit = qc.dequantize %x, %s, %z : tensor<2x3x4xi8>, tensor<f32>, tensor<i8> -> tensor<2x3x4xf32>
  %real = qc.mul %unit, %rows : tensor<2x3x4xf32>, tensor<2x1x1xf32> -> tensor<2x3x4xf32>
  %y = qc.transpose %real [0, 2, 1] : tensor<2x3x4xf32> -> tensor<2x4x3xf32>
  return %y : tensor<2x4x3xf32>
}
