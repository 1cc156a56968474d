// RUN: quant-opt %s --qc-slice-windows | FileCheck %s
// RUN: quant-opt %s --qc-slice-windows --qc-slice-windows | FileCheck %s

!new = tensor<?xi64, #qc.dims<new>>
!past = tensor<?xi64, #qc.dims<past>>
!all = tensor<?xi64, #qc.dims<past + new>>
!column = tensor<?x1xi64, #qc.dims<new>>
!rows = tensor<?x8xf32, #qc.dims<new>>
!values = tensor<?x8xf32, #qc.dims<past + new>>
!keys = tensor<8x?xf32, #qc.dims<past + new>>
!mask = tensor<?x?xi1, #qc.dims<new, past + new>>
!scores = tensor<?x?xf32, #qc.dims<new, past + new>>
!old = !qc.cache<tensor<?x8xf32, #qc.dims<past>>, axis 0, capacity 100>
!longer = !qc.cache<!values, axis 0, capacity 100>

// CHECK-LABEL: func @window(
// CHECK-SAME:    qc.windows = array<i64: 30>
// CHECK:         %[[READ:.+]] = qc.cache_read
// CHECK:         qc.slice %{{.+}} axis 0 from <16 * floordiv(max(0, past - 29), 16)>
// CHECK:         qc.iota : tensor<?xi64, #qc.dims<{{.*}}floordiv
// CHECK:         qc.softmax {{.*}}floordiv
func.func @window(%tokens: !new, %earlier: !past) -> tensor<8xf32>
    attributes {qc.context = 100, qc.pieces = array<i64: 8, 8>} {
  %cache = qc.state "past" -> "present" : !old
  %table = qc.constant dense<1.0> : tensor<8x8xf32>
  %x = qc.gather %table, %tokens axis 0 : tensor<8x8xf32>, !new -> !rows
  %longer = qc.cache_append %cache, %x : !old, !rows -> !longer
  %values = qc.cache_read %longer : !longer -> !values
  %keys = qc.transpose %values [1, 0] : !values -> !keys
  %scores = qc.batch_matmul %x, %keys : !rows, !keys -> !scores
  %counted = qc.iota : !new
  %start = qc.sizes <past - 30> : tensor<i64>
  %oldest = qc.add %counted, %start : !new, tensor<i64> -> !new
  %limits = qc.reshape %oldest : !new -> !column
  %positions = qc.iota : !all
  %seen = qc.compare lt %limits, %positions : !column, !all -> !mask
  %lowest = qc.constant dense<-1.0e30> : tensor<f32>
  %masked = qc.select %seen, %scores, %lowest : !mask, !scores, tensor<f32> -> !scores
  %weights = qc.softmax %masked : !scores
  %y = qc.batch_matmul %weights, %values : !scores, !values -> !rows
  %sum = qc.sum %y axis 0 : !rows -> tensor<1x8xf32>
  %logits = qc.reshape %sum : tensor<1x8xf32> -> tensor<8xf32>
  return %logits : tensor<8xf32>
}

// The old keys have no weight, but they still count in the softmax's sum.
// CHECK-LABEL: func @negative_masked_after_the_softmax(
// CHECK-NOT:     qc.slice
func.func @negative_masked_after_the_softmax(%tokens: !new, %earlier: !past) -> tensor<8xf32>
    attributes {qc.context = 100, qc.pieces = array<i64: 8, 8>} {
  %cache = qc.state "past" -> "present" : !old
  %table = qc.constant dense<1.0> : tensor<8x8xf32>
  %x = qc.gather %table, %tokens axis 0 : tensor<8x8xf32>, !new -> !rows
  %longer = qc.cache_append %cache, %x : !old, !rows -> !longer
  %values = qc.cache_read %longer : !longer -> !values
  %keys = qc.transpose %values [1, 0] : !values -> !keys
  %scores = qc.batch_matmul %x, %keys : !rows, !keys -> !scores
  %counted = qc.iota : !new
  %start = qc.sizes <past - 30> : tensor<i64>
  %oldest = qc.add %counted, %start : !new, tensor<i64> -> !new
  %limits = qc.reshape %oldest : !new -> !column
  %positions = qc.iota : !all
  %seen = qc.compare lt %limits, %positions : !column, !all -> !mask
  %zero = qc.constant dense<0.0> : tensor<f32>
  %shares = qc.softmax %scores : !scores
  %weights = qc.select %seen, %shares, %zero : !mask, !scores, tensor<f32> -> !scores
  %y = qc.batch_matmul %weights, %values : !scores, !values -> !rows
  %sum = qc.sum %y axis 0 : !rows -> tensor<1x8xf32>
  %logits = qc.reshape %sum : tensor<1x8xf32> -> tensor<8xf32>
  return %logits : tensor<8xf32>
}
