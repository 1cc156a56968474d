// RUN: quant-opt %s --qc-convert-caches=type=int8 | FileCheck %s
// RUN: quant-opt %s --qc-convert-caches=type=int8 --qc-convert-caches=type=int8 | FileCheck %s
// RUN: not quant-opt %s --qc-convert-caches=type=int4 2>&1 | FileCheck %s --check-prefix=UNKNOWN

!new = tensor<?xi64, #qc.dims<new>>
!past = tensor<?xi64, #qc.dims<past>>
!rows = tensor<?x8xf32, #qc.dims<new>>
!values = tensor<?x8xf32, #qc.dims<past + new>>
!keys = tensor<8x?xf32, #qc.dims<past + new>>
!scores = tensor<1x?xf32, #qc.dims<past + new>>
!old = !qc.cache<tensor<?x8xf32, #qc.dims<past>>, axis 0, capacity 100>
!longer = !qc.cache<!values, axis 0, capacity 100>

// UNKNOWN: expected float32, float16 or int8

// CHECK-LABEL: func @keys_are_values(
// CHECK-SAME:    qc.kv_cache = "int8"
// CHECK-COUNT-2: qc.state {{.*}}!qc.cache<tensor<?x8xi8
// CHECK:         %[[SUMS:.+]] = qc.batch_matmul
// CHECK:         %[[SCORES:.+]] = qc.mul %[[SUMS]]
// CHECK:         %[[WEIGHTS:.+]] = qc.softmax %[[SCORES]]
// CHECK:         %[[CODES:.+]] = qc.cache_read {{.*}}xi8{{.*}} -> tensor<?x8xf32
// CHECK:         %[[SCALED:.+]] = qc.mul %[[WEIGHTS]]
// CHECK:         qc.batch_matmul %[[SCALED]], %[[CODES]]
func.func @keys_are_values(%tokens: !new, %earlier: !past) -> tensor<8xf32>
    attributes {qc.context = 100, qc.pieces = array<i64: 8, 8>} {
  %cache = qc.state "past" -> "present" : !old
  %table = qc.constant dense<1.0> : tensor<8x8xf32>
  %query = qc.constant dense<1.0> : tensor<1x8xf32>
  %x = qc.gather %table, %tokens axis 0 : tensor<8x8xf32>, !new -> !rows
  %longer = qc.cache_append %cache, %x : !old, !rows -> !longer
  %values = qc.cache_read %longer : !longer -> !values
  %keys = qc.transpose %values [1, 0] : !values -> !keys
  %scores = qc.batch_matmul %query, %keys : tensor<1x8xf32>, !keys -> !scores
  %weights = qc.softmax %scores : !scores
  %y = qc.batch_matmul %weights, %values : !scores, !values -> tensor<1x8xf32>
  %logits = qc.reshape %y : tensor<1x8xf32> -> tensor<8xf32>
  return %logits : tensor<8xf32>
}
