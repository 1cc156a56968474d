// One head of attention with a float16 cache, as an importer leaves it. The cache is both the keys
// and the values.

!ids = tensor<1x?xi64, #qc.dims<n>>
!x = tensor<1x?x32xf32, #qc.dims<n>>
!past = tensor<1x?x32xf16, #qc.dims<p>>
!present = tensor<1x?x32xf16, #qc.dims<p + n>>
!earlier = tensor<1x?x32xf32, #qc.dims<p>>
!all = tensor<1x?x32xf32, #qc.dims<p + n>>
!keys = tensor<1x32x?xf32, #qc.dims<p + n>>
!scores = tensor<1x?x?xf32, #qc.dims<n, p + n>>

func.func @main(%ids: !ids {qc.name = "input_ids"}, %past: !past {qc.name = "past"})
    -> (!x {qc.name = "logits"}, !present {qc.name = "present"}) {
  %table = qc.constant dense<0.5> : tensor<32x32xf32>
  %x = qc.gather %table, %ids axis 0 : tensor<32x32xf32>, !ids -> !x
  %earlier = qc.cast %past : !past -> !earlier
  %all = qc.concat %earlier, %x axis 1 : !earlier, !x -> !all
  %keys = qc.transpose %all [0, 2, 1] : !all -> !keys
  %scores = qc.batch_matmul %x, %keys : !x, !keys -> !scores
  %weights = qc.softmax %scores : !scores
  %logits = qc.batch_matmul %weights, %all : !scores, !all -> !x
  %present = qc.cast %all : !all -> !present
  return %logits, %present : !x, !present
}
