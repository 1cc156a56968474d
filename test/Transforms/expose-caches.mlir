// RUN: quant-opt %s --qc-expose-caches | FileCheck %s

!keys = tensor<2x?x8xf32, #qc.dims<past>>
!heads = tensor<6x?x8xf32, #qc.dims<past>>
!scores = tensor<6x5x?xf32, #qc.dims<past>>

// CHECK-DAG: %[[SCALED:.*]] = qc.mul %arg0
// CHECK-DAG: %[[ROWS:.*]] = qc.reshape %[[SCALED]] : tensor<6x5x8xf32> -> tensor<2x15x8xf32>
// CHECK-DAG: %[[KEYS:.*]] = qc.transpose {{.*}} -> tensor<2x8x?xf32
// CHECK:     qc.batch_matmul %[[ROWS]], %[[KEYS]]
func.func @main(%queries: tensor<6x5x8xf32>, %keys: !keys {qc.state = 1}) -> !scores
    attributes {qc.context = 100} {
  %scale = qc.constant dense<0.5> : tensor<f32>
  %0 = qc.reshape %keys : !keys -> tensor<2x1x?x8xf32, #qc.dims<past>>
  %1 = qc.broadcast %0 : tensor<2x1x?x8xf32, #qc.dims<past>> -> tensor<2x3x?x8xf32, #qc.dims<past>>
  %2 = qc.reshape %1 : tensor<2x3x?x8xf32, #qc.dims<past>> -> !heads
  %3 = qc.mul %2, %scale : !heads, tensor<f32> -> !heads
  %4 = qc.transpose %3 [0, 2, 1] : !heads -> tensor<6x8x?xf32, #qc.dims<past>>
  %5 = qc.batch_matmul %queries, %4 : tensor<6x5x8xf32>, tensor<6x8x?xf32, #qc.dims<past>> -> !scores
  return %5 : !scores
}
