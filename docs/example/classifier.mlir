// Tells whether four samples rise, fall or stay flat: one quantized dense layer and a softmax, in
// the form that the ONNX importer gives a QDQ model.

!signals = tensor<?x4xf32, #qc.dims<batch>>
!bytes = tensor<?x4xui8, #qc.dims<batch>>
!scores = tensor<?x3xf32, #qc.dims<batch>>

func.func @main(%signals: !signals {qc.name = "signals"}) -> (!scores {qc.name = "scores"}) {
  %scale = qc.constant dense<0.01> : tensor<f32>
  %zero = qc.constant dense<128> : tensor<ui8>
  %bytes = qc.quantize %signals, %scale, %zero : !signals, tensor<f32>, tensor<ui8> -> !bytes
  %x = qc.dequantize %bytes, %scale, %zero : !bytes, tensor<f32>, tensor<ui8> -> !signals

  %weights = qc.constant dense<[[-120, -40, 40, 120], [120, 40, -40, -120], [0, 0, 0, 0]]>
      : tensor<3x4xi8>
  %weight_zero = qc.constant dense<0> : tensor<i8>
  %w = qc.dequantize %weights, %scale, %weight_zero
      : tensor<3x4xi8>, tensor<f32>, tensor<i8> -> tensor<3x4xf32>

  %logits = qc.dense %x, %w : !signals, tensor<3x4xf32> -> !scores
  %scores = qc.softmax %logits : !scores
  return %scores : !scores
}
