// RUN: quant-opt %s --qc-choose-winograd | FileCheck %s

!open = tensor<1x?x9x16xf32, #qc.dims<h>>
!open_result = tensor<1x?x7x8xf32, #qc.dims<h - 2>>
!weights = tensor<8x3x3x16xf32>

// CHECK-LABEL: func @smallest(
// CHECK-SAME:    %[[X:[^:]+]]:
// CHECK:         %[[W:.+]] = qc.constant
// CHECK:         qc.conv %[[X]], %[[W]] steps [1, 1] dilations [1, 1] winograd :
func.func @smallest(%x: tensor<1x9x9x16xf32>) -> tensor<1x7x7x8xf32> {
  %w = qc.constant dense<1.0> : !weights
  %y = qc.conv %x, %w steps [1, 1] dilations [1, 1] : tensor<1x9x9x16xf32>, !weights -> tensor<1x7x7x8xf32>
  return %y : tensor<1x7x7x8xf32>
}

// CHECK-LABEL: func @open_size(
// CHECK:         winograd
func.func @open_size(%x: !open) -> !open_result {
  %w = qc.constant dense<1.0> : !weights
  %y = qc.conv %x, %w steps [1, 1] dilations [1, 1] : !open, !weights -> !open_result
  return %y : !open_result
}

// The batch does not count.
// CHECK-LABEL: func @negative_small_picture(
// CHECK-NOT:     winograd
func.func @negative_small_picture(%x: tensor<64x8x8x16xf32>) -> tensor<64x6x6x8xf32> {
  %w = qc.constant dense<1.0> : !weights
  %y = qc.conv %x, %w steps [1, 1] dilations [1, 1] : tensor<64x8x8x16xf32>, !weights -> tensor<64x6x6x8xf32>
  return %y : tensor<64x6x6x8xf32>
}

// CHECK-LABEL: func @negative_one_line(
// CHECK-NOT:     winograd
func.func @negative_one_line(%x: tensor<1x3x99x16xf32>) -> tensor<1x1x97x8xf32> {
  %w = qc.constant dense<1.0> : !weights
  %y = qc.conv %x, %w steps [1, 1] dilations [1, 1] : tensor<1x3x99x16xf32>, !weights -> tensor<1x1x97x8xf32>
  return %y : tensor<1x1x97x8xf32>
}

// CHECK-LABEL: func @negative_few_channels(
// CHECK-NOT:     winograd
func.func @negative_few_channels(%x: tensor<1x9x9x3xf32>) -> tensor<1x7x7x8xf32> {
  %w = qc.constant dense<1.0> : tensor<8x3x3x3xf32>
  %y = qc.conv %x, %w steps [1, 1] dilations [1, 1] : tensor<1x9x9x3xf32>, tensor<8x3x3x3xf32> -> tensor<1x7x7x8xf32>
  return %y : tensor<1x7x7x8xf32>
}

// CHECK-LABEL: func @negative_steps(
// CHECK-NOT:     winograd
func.func @negative_steps(%x: tensor<1x19x9x16xf32>) -> tensor<1x9x7x8xf32> {
  %w = qc.constant dense<1.0> : !weights
  %y = qc.conv %x, %w steps [2, 1] dilations [1, 1] : tensor<1x19x9x16xf32>, !weights -> tensor<1x9x7x8xf32>
  return %y : tensor<1x9x7x8xf32>
}

// CHECK-LABEL: func @negative_weights_of_a_run(
// CHECK-NOT:     winograd
func.func @negative_weights_of_a_run(%x: !open, %w: !weights) -> !open_result {
  %y = qc.conv %x, %w steps [1, 1] dilations [1, 1] winograd : !open, !weights -> !open_result
  return %y : !open_result
}

// CHECK-LABEL: func @negative_open_size_in_a_generator(
// CHECK-NOT:     winograd
func.func @negative_open_size_in_a_generator(%x: !open) -> !open_result attributes {qc.context = 100} {
  %w = qc.constant dense<1.0> : !weights
  %y = qc.conv %x, %w steps [1, 1] dilations [1, 1] winograd : !open, !weights -> !open_result
  return %y : !open_result
}
