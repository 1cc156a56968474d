// RUN: quant-opt %s --qc-fold-constants | FileCheck %s --check-prefixes=CHECK,KEEP
// RUN: quant-opt %s --qc-fold-constants=dequantize | FileCheck %s --check-prefixes=CHECK,FOLD

// CHECK-LABEL: func @shape_chain(
// CHECK-NEXT:    %[[SIZES:.+]] = qc.sizes <2 * seq, 2>
// CHECK-NEXT:    return %[[SIZES]]
func.func @shape_chain() -> tensor<2xi64> {
  %shape = qc.sizes <batch, seq, -1> : tensor<3xi64>
  %minus_one = qc.constant dense<-1> : tensor<i64>
  %one = qc.constant dense<1> : tensor<i64>
  %open = qc.compare eq %shape, %minus_one : tensor<3xi64>, tensor<i64> -> tensor<3xi1>
  %full = qc.select %open, %one, %shape : tensor<3xi1>, tensor<i64>, tensor<3xi64> -> tensor<3xi64>
  %tail = qc.slice %full axis 0 from <1> step 1 : tensor<3xi64> -> tensor<2xi64>
  %y = qc.add %tail, %tail : tensor<2xi64>, tensor<2xi64> -> tensor<2xi64>
  return %y : tensor<2xi64>
}

// CHECK-LABEL: func @negative_undecided_comparison(
// CHECK:         qc.compare
func.func @negative_undecided_comparison() -> tensor<i1> {
  %size = qc.sizes <batch> : tensor<i64>
  %one = qc.constant dense<1> : tensor<i64>
  %y = qc.compare eq %size, %one : tensor<i64>, tensor<i64> -> tensor<i1>
  return %y : tensor<i1>
}

// CHECK-LABEL: func @weights(
// KEEP:          qc.constant dense<{{\[\[}}1], [2]]>
// KEEP-NEXT:     qc.dequantize
// FOLD-NEXT:     qc.constant dense<{{\[\[}}5.000000e-01], [1.000000e+00]]>
// CHECK-NEXT:    return
func.func @weights() -> tensor<2x1xf32> {
  %s = qc.constant dense<0.5> : tensor<f32>
  %z = qc.constant dense<0> : tensor<i8>
  %w = qc.constant dense<[[1, 2]]> : tensor<1x2xi8>
  %t = qc.transpose %w [1, 0] : tensor<1x2xi8> -> tensor<2x1xi8>
  %y = qc.dequantize %t, %s, %z : tensor<2x1xi8>, tensor<f32>, tensor<i8> -> tensor<2x1xf32>
  return %y : tensor<2x1xf32>
}

// CHECK-LABEL: func @negative_much_larger_result(
// CHECK:         qc.mul
func.func @negative_much_larger_result() -> tensor<100x100xf32> {
  %column = qc.constant dense<2.0> : tensor<100x1xf32>
  %row = qc.constant dense<3.0> : tensor<100xf32>
  %y = qc.mul %column, %row : tensor<100x1xf32>, tensor<100xf32> -> tensor<100x100xf32>
  return %y : tensor<100x100xf32>
}

// -----

// CHECK-LABEL: func @padded_constant(
// CHECK-NEXT:    qc.constant dense<[1, 2, 7, 7, 7]>
// CHECK-NEXT:    return
func.func @padded_constant() -> tensor<5xi8> {
  %x = qc.constant dense<[1, 2]> : tensor<2xi8>
  %fill = qc.constant dense<7> : tensor<i8>
  %0 = qc.broadcast %fill : tensor<i8> -> tensor<3xi8>
  %1 = qc.concat %x, %0 axis 0 : tensor<2xi8>, tensor<3xi8> -> tensor<5xi8>
  return %1 : tensor<5xi8>
}

// -----

// CHECK-LABEL: func @negative_open_size_in_an_attribute(
// CHECK:         qc.suppress
func.func @negative_open_size_in_an_attribute(%n: tensor<?xf32, #qc.dims<n>>) -> tensor<2xi1> {
  %x = qc.constant dense<1.0> : tensor<2xf32>
  %t = qc.constant dense<0.5> : tensor<f32>
  %y = qc.suppress %x, %x, %x, %x above %t limit <n> : tensor<2xf32>, tensor<f32> -> tensor<2xi1>
  return %y : tensor<2xi1>
}
