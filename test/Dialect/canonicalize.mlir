// RUN: quant-opt %s --canonicalize | FileCheck %s

// CHECK-LABEL: func @views_that_change_nothing(
// CHECK-SAME:    %[[X:[^:]+]]:
// CHECK-NEXT:    return %[[X]]
func.func @views_that_change_nothing(%x: tensor<2x3xf32>, %empty: tensor<0x3xf32>) -> tensor<2x3xf32> {
  %a = qc.reshape %x : tensor<2x3xf32> -> tensor<6xf32>
  %b = qc.reshape %a : tensor<6xf32> -> tensor<2x3xf32>
  %c = qc.transpose %b [1, 0] : tensor<2x3xf32> -> tensor<3x2xf32>
  %d = qc.transpose %c [1, 0] : tensor<3x2xf32> -> tensor<2x3xf32>
  %e = qc.broadcast %d : tensor<2x3xf32> -> tensor<2x3xf32>
  %f = qc.slice %e axis 1 from <0> step 1 : tensor<2x3xf32> -> tensor<2x3xf32>
  %g = qc.concat %empty, %f axis 0 : tensor<0x3xf32>, tensor<2x3xf32> -> tensor<2x3xf32>
  return %g : tensor<2x3xf32>
}

// CHECK-LABEL: func @transposes_compose(
// CHECK-NEXT:    qc.transpose %{{.+}} [1, 2, 0]
// CHECK-NEXT:    return
func.func @transposes_compose(%x: tensor<2x3x4xf32>) -> tensor<3x4x2xf32> {
  %a = qc.transpose %x [1, 0, 2] : tensor<2x3x4xf32> -> tensor<3x2x4xf32>
  %b = qc.transpose %a [0, 2, 1] : tensor<3x2x4xf32> -> tensor<3x4x2xf32>
  return %b : tensor<3x4x2xf32>
}

// CHECK-LABEL: func @negative_reversal(
// CHECK-NEXT:    qc.slice
func.func @negative_reversal(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = qc.slice %x axis 0 from <2> step -1 : tensor<3xf32> -> tensor<3xf32>
  return %y : tensor<3xf32>
}

// CHECK-LABEL: func @cast_there_and_back(
// CHECK-NEXT:    return
func.func @cast_there_and_back(%x: tensor<3xi8>) -> tensor<3xi8> {
  %a = qc.cast %x : tensor<3xi8> -> tensor<3xi32>
  %b = qc.cast %a : tensor<3xi32> -> tensor<3xi8>
  return %b : tensor<3xi8>
}

// CHECK-LABEL: func @negative_lossy_casts(
// CHECK-COUNT-4: qc.cast
func.func @negative_lossy_casts(%x: tensor<3xi32>) -> tensor<3xi32> {
  %a = qc.cast %x : tensor<3xi32> -> tensor<3xi8>
  %b = qc.cast %a : tensor<3xi8> -> tensor<3xi32>
  %c = qc.cast %b : tensor<3xi32> -> tensor<3xf32>
  %d = qc.cast %c : tensor<3xf32> -> tensor<3xi32>
  return %d : tensor<3xi32>
}

// CHECK-LABEL: func @known_sizes(
// CHECK-NEXT:    qc.constant dense<[2, -1]> : tensor<2xi32>
// CHECK-NEXT:    qc.require <n - 1>
// CHECK-NEXT:    return
func.func @known_sizes() -> tensor<2xi32> {
  qc.require <n + 1>, "always"
  qc.require <n - 1>, "not always"
  %y = qc.sizes <2, -1> : tensor<2xi32>
  return %y : tensor<2xi32>
}
