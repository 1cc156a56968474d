// RUN: quant-opt %s --qc-fuse-quantization | FileCheck %s

// The rows are flattened for the product, and come back with their size spelled differently.
// CHECK-LABEL: func @main(
// CHECK:         qc.dense {{.+}}xui8, {{.+}}xi8> -> tensor<?x2x8xi32
func.func @main(%x: tensor<?x2x16xui8, #qc.dims<n>>, %like: tensor<?xf32, #qc.dims<m>>)
    -> tensor<?x2x8xf32, #qc.dims<m>> {
  %scales = qc.constant dense<[0.5, 0.25]> : tensor<2xf32>
  %zeros = qc.constant dense<0> : tensor<2xui8>
  %codes = qc.constant dense<3> : tensor<8x16xi8>
  %scale = qc.constant dense<0.1> : tensor<f32>
  %zero = qc.constant dense<0> : tensor<i8>
  %w = qc.dequantize %codes, %scale, %zero : tensor<8x16xi8>, tensor<f32>, tensor<i8> -> tensor<8x16xf32>
  %0 = qc.dequantize %x, %scales, %zeros axis 1
      : tensor<?x2x16xui8, #qc.dims<n>>, tensor<2xf32>, tensor<2xui8> -> tensor<?x2x16xf32, #qc.dims<n>>
  %1 = qc.reshape %0 : tensor<?x2x16xf32, #qc.dims<n>> -> tensor<?x16xf32, #qc.dims<2 * n>>
  %2 = qc.dense %1, %w : tensor<?x16xf32, #qc.dims<2 * n>>, tensor<8x16xf32> -> tensor<?x8xf32, #qc.dims<2 * n>>
  %3 = qc.reshape %2 : tensor<?x8xf32, #qc.dims<2 * n>> -> tensor<?x2x8xf32, #qc.dims<m>>
  return %3 : tensor<?x2x8xf32, #qc.dims<m>>
}
