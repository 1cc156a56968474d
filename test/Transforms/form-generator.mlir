// RUN: quant-opt %s --split-input-file --verify-diagnostics \
// RUN:   --qc-form-generator="context=100 states=past=present" | FileCheck %s

!ids = tensor<1x?xi64, #qc.dims<n>>
!x = tensor<1x?x4xf32, #qc.dims<n>>
!past = tensor<1x?x4xf32, #qc.dims<p>>
!all = tensor<1x?x4xf32, #qc.dims<p + n>>
!keys = tensor<1x4x?xf32, #qc.dims<p + n>>
!scores = tensor<1x?x?xf32, #qc.dims<n, p + n>>

// The cache is stored in halves, attention reads the new keys from it, and their scale moves away.
// CHECK:      func @main(%{{.+}} {qc.name = "tokens"}, %{{.+}} {qc.name = "earlier_tokens"})
// CHECK-SAME:   -> (tensor<4xf32> {qc.name = "logits"}) attributes {qc.context = 100
// CHECK:        %[[CACHE:.+]] = qc.state "past" -> "present"
// CHECK-SAME:     !qc.cache<tensor<1x?x4xf16, #qc.dims<past>>, axis 1, capacity 100>
// CHECK:        %[[NEW:.+]] = qc.cast {{.*}} -> tensor<1x?x4xf16, #qc.dims<new>>
// CHECK:        %[[LONGER:.+]] = qc.cache_append %[[CACHE]], %[[NEW]]
// CHECK:        %[[ALL:.+]] = qc.cache_read %[[LONGER]] {{.*}} -> tensor<1x?x4xf32
// CHECK:        %[[KEYS:.+]] = qc.transpose %[[ALL]]
// CHECK:        %[[QUERIES:.+]] = qc.mul
// CHECK:        qc.batch_matmul %[[QUERIES]], %[[KEYS]]
func.func @halves(%ids: !ids {qc.name = "input_ids"}, %past: tensor<1x?x4xf16, #qc.dims<p>> {qc.name = "past"})
    -> (!x {qc.name = "logits"}, tensor<1x?x4xf16, #qc.dims<p + n>> {qc.name = "present"}) {
  %table = qc.constant dense<1.0> : tensor<4x4xf32>
  %scale = qc.constant dense<0.5> : tensor<f32>
  %x = qc.gather %table, %ids axis 0 : tensor<4x4xf32>, !ids -> !x
  %wide = qc.cast %past : tensor<1x?x4xf16, #qc.dims<p>> -> !past
  %all = qc.concat %wide, %x axis 1 : !past, !x -> !all
  %scaled = qc.mul %all, %scale : !all, tensor<f32> -> !all
  %keys = qc.transpose %scaled [0, 2, 1] : !all -> !keys
  %scores = qc.batch_matmul %x, %keys : !x, !keys -> !scores
  %logits = qc.batch_matmul %scores, %all : !scores, !all -> !x
  %present = qc.cast %all : !all -> tensor<1x?x4xf16, #qc.dims<p + n>>
  return %logits, %present : !x, tensor<1x?x4xf16, #qc.dims<p + n>>
}

// -----

!ids = tensor<1x?xi64, #qc.dims<n>>
!row = tensor<1x?xi64, #qc.dims<p>>
!longer = tensor<1x?xi64, #qc.dims<p + n>>
!past = tensor<2x?xi64, #qc.dims<p>>
!present = tensor<2x?xi64, #qc.dims<p + n>>

// Each row of the past becomes a cache.
// CHECK:     %[[FIRST:.+]] = qc.state "past" -> "present" : !qc.cache<tensor<1x?xi64
// CHECK:     %[[SECOND:.+]] = qc.state "past" -> "present" : !qc.cache<tensor<1x?xi64
// CHECK:     qc.cache_append %[[FIRST]]
// CHECK:     qc.cache_append %[[SECOND]]
// CHECK-NOT: qc.concat
func.func @stacked(%ids: !ids {qc.name = "input_ids"}, %past: !past {qc.name = "past"})
    -> (tensor<1x1xf32> {qc.name = "logits"}, !present {qc.name = "present"}) {
  %0 = qc.slice %past axis 0 from <0> step 1 : !past -> !row
  %1 = qc.slice %past axis 0 from <1> step 1 : !past -> !row
  %keys = qc.concat %0, %ids axis 1 : !row, !ids -> !longer
  %values = qc.concat %1, %ids axis 1 : !row, !ids -> !longer
  %present = qc.concat %keys, %values axis 0 : !longer, !longer -> !present
  %sum = qc.sum %keys axis 1 : !longer -> tensor<1x1xi64>
  %logits = qc.cast %sum : tensor<1x1xi64> -> tensor<1x1xf32>
  return %logits, %present : tensor<1x1xf32>, !present
}

// -----

!ids = tensor<1x1xi64>
!h = tensor<1x1xf32>
!source = tensor<1x?x1xf32, #qc.dims<s>>

// The encoder's output is constant, and the sum is replaced.
// CHECK:     %[[SUM:.+]] = qc.state "past" -> "present" : !qc.state<tensor<1x1xf32>>
// CHECK:     %[[ENCODED:.+]] = qc.state "encoder_hidden_states" {{.*}} constant
// CHECK-DAG: qc.state_read %[[SUM]]
// CHECK-DAG: qc.state_read %[[ENCODED]]
// CHECK:     %[[CHOSEN:.+]]:2 = qc.if
// CHECK:       qc.state_update %[[ENCODED]]
// CHECK:     } else {
// CHECK-NOT:   qc.state_update
// CHECK:     }
// CHECK:     qc.state_update %[[SUM]], %[[CHOSEN]]#1
func.func @encoder(%x: !source) -> !source {
  %y = qc.neg %x : !source
  return %y : !source
}
func.func @decoder(%ids: !ids {qc.name = "input_ids"})
    -> (!h {qc.name = "logits"}, !h {qc.name = "present"}) {
  %x = qc.cast %ids : !ids -> !h
  return %x, %x : !h, !h
}
func.func @decoder_with_past(%ids: !ids {qc.name = "input_ids"}, %past: !h {qc.name = "past"},
                             %source: !source {qc.name = "encoder_hidden_states"})
    -> (tensor<1x1x1xf32> {qc.name = "logits"}, !h {qc.name = "present"}) {
  %x = qc.cast %ids : !ids -> !h
  %present = qc.add %past, %x : !h, !h -> !h
  %logits = qc.sum %source axis 1 : !source -> tensor<1x1x1xf32>
  return %logits, %present : tensor<1x1x1xf32>, !h
}

// -----

!ids = tensor<1x?xi64, #qc.dims<n>>
!past = tensor<1x?xi64, #qc.dims<p>>
!present = tensor<1x?xi64, #qc.dims<p + n>>

// expected-error @below {{output 'present' is not input 'past' followed by new positions}}
func.func @negative_prepends(%ids: !ids {qc.name = "input_ids"}, %past: !past {qc.name = "past"})
    -> (tensor<1x1xf32> {qc.name = "logits"}, !present {qc.name = "present"}) {
  %logits = qc.constant dense<0.0> : tensor<1x1xf32>
  %present = qc.concat %ids, %past axis 1 : !ids, !past -> !present
  return %logits, %present : tensor<1x1xf32>, !present
}

// -----

// expected-error @below {{expected one function, or @decoder with @encoder}}
module {
  func.func @first() { return }
  func.func @second() { return }
}
