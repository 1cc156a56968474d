// RUN: quant-opt %s --qc-group-heads | FileCheck %s

!cache = tensor<2x1x?x8xf32, #qc.dims<total>>
!repeated = tensor<2x3x?x8xf32, #qc.dims<total>>
!heads = tensor<6x?x8xf32, #qc.dims<total>>
!keys = tensor<6x8x?xf32, #qc.dims<total>>
!mask = tensor<5x?xf32, #qc.dims<total>>
!scores = tensor<6x5x?xf32, #qc.dims<total>>

// CHECK-LABEL: func @attention(
// CHECK-SAME:    %[[QUERIES:.+]]: tensor<6x5x8xf32>
// CHECK:         %[[ROWS:.+]] = qc.reshape %[[QUERIES]] : {{.*}} -> tensor<2x15x8xf32>
// CHECK:         %[[SCORES:.+]] = qc.batch_matmul %[[ROWS]], {{.*}} -> tensor<2x15x?xf32
// CHECK:         %[[MASK:.+]] = qc.reshape {{.*}} -> tensor<1x15x?xf32
// CHECK:         %[[MASKED:.+]] = qc.add %[[SCORES]], %[[MASK]]
// CHECK:         %[[WEIGHTS:.+]] = qc.softmax %[[MASKED]]
// CHECK:         %[[SUMS:.+]] = qc.batch_matmul %[[WEIGHTS]], {{.*}} -> tensor<2x15x8xf32>
// CHECK:         qc.reshape %[[SUMS]] : {{.*}} -> tensor<6x5x8xf32>
func.func @attention(%queries: tensor<6x5x8xf32>, %cache: !cache, %mask: !mask) -> tensor<6x5x8xf32> {
  %repeated = qc.broadcast %cache : !cache -> !repeated
  %values = qc.reshape %repeated : !repeated -> !heads
  %keys = qc.transpose %values [0, 2, 1] : !heads -> !keys
  %scores = qc.batch_matmul %queries, %keys : tensor<6x5x8xf32>, !keys -> !scores
  %masked = qc.add %scores, %mask : !scores, !mask -> !scores
  %weights = qc.softmax %masked : !scores
  %sums = qc.batch_matmul %weights, %values : !scores, !heads -> tensor<6x5x8xf32>
  return %sums : tensor<6x5x8xf32>
}

// CHECK-LABEL: func @negative_as_many_queries_as_keys(
// CHECK:         qc.batch_matmul {{.*}} -> tensor<6x?x?xf32
func.func @negative_as_many_queries_as_keys(%queries: !heads, %cache: !cache)
    -> tensor<6x?x?xf32, #qc.dims<total, total>> {
  %repeated = qc.broadcast %cache : !cache -> !repeated
  %values = qc.reshape %repeated : !repeated -> !heads
  %keys = qc.transpose %values [0, 2, 1] : !heads -> !keys
  %scores = qc.batch_matmul %queries, %keys : !heads, !keys -> tensor<6x?x?xf32, #qc.dims<total, total>>
  return %scores : tensor<6x?x?xf32, #qc.dims<total, total>>
}
