// Every op of format 1. The attributes of an op differ, so that a reader cannot swap them unseen.

qc.global @state = {layer = {scale = 0.5 : f64}, steps = 0.0 : f32}

func.func @main(%x: tensor<2x4xf32>, %line: tensor<2x9xf32>, %open: tensor<?xf32, #qc.dims<n>>)
    -> tensor<2x4xf32> {
  %neg = qc.neg %x : tensor<2x4xf32>
  %abs = qc.abs %x : tensor<2x4xf32>
  %sqrt = qc.sqrt %x : tensor<2x4xf32>
  %round = qc.round %x : tensor<2x4xf32>
  %floor = qc.floor %x : tensor<2x4xf32>
  %log = qc.log %x : tensor<2x4xf32>
  %sin = qc.sin %x : tensor<2x4xf32>
  %cos = qc.cos %x : tensor<2x4xf32>
  %exp = qc.exp %x : tensor<2x4xf32>
  %erf = qc.erf %x : tensor<2x4xf32>
  %tanh = qc.tanh %x : tensor<2x4xf32>
  %gelu = qc.gelu %x : tensor<2x4xf32>
  %softmax = qc.softmax %x : tensor<2x4xf32>
  %add = qc.add %x, %neg : tensor<2x4xf32>, tensor<2x4xf32> -> tensor<2x4xf32>
  %sub = qc.sub %x, %neg : tensor<2x4xf32>, tensor<2x4xf32> -> tensor<2x4xf32>
  %mul = qc.mul %x, %neg : tensor<2x4xf32>, tensor<2x4xf32> -> tensor<2x4xf32>
  %div = qc.div %x, %neg : tensor<2x4xf32>, tensor<2x4xf32> -> tensor<2x4xf32>
  %min = qc.min %x, %neg : tensor<2x4xf32>, tensor<2x4xf32> -> tensor<2x4xf32>
  %max = qc.max %x, %neg : tensor<2x4xf32>, tensor<2x4xf32> -> tensor<2x4xf32>
  %compare = qc.compare le %x, %neg : tensor<2x4xf32>, tensor<2x4xf32> -> tensor<2x4xi1>
  %and = qc.and %compare, %compare : tensor<2x4xi1>, tensor<2x4xi1> -> tensor<2x4xi1>
  %or = qc.or %compare, %compare : tensor<2x4xi1>, tensor<2x4xi1> -> tensor<2x4xi1>
  %xor = qc.xor %compare, %compare : tensor<2x4xi1>, tensor<2x4xi1> -> tensor<2x4xi1>
  %sum = qc.sum %x axis 1 : tensor<2x4xf32> -> tensor<2x1xf32>
  %reduce_mul = qc.reduce_mul %x axis 1 : tensor<2x4xf32> -> tensor<2x1xf32>
  %reduce_min = qc.reduce_min %x axis 1 : tensor<2x4xf32> -> tensor<2x1xf32>
  %reduce_max = qc.reduce_max %x axis 1 : tensor<2x4xf32> -> tensor<2x1xf32>
  %mul_add = qc.mul_add %x, %neg, %abs : tensor<2x4xf32>, tensor<2x4xf32>, tensor<2x4xf32> -> tensor<2x4xf32>
  %select = qc.select %compare, %x, %neg : tensor<2x4xi1>, tensor<2x4xf32>, tensor<2x4xf32> -> tensor<2x4xf32>
  %cast = qc.cast %x : tensor<2x4xf32> -> tensor<2x4xi32>
  %running_sum = qc.running_sum %x axis 1 : tensor<2x4xf32>
  %top_k = qc.top_k %x : tensor<2x4xf32> -> tensor<2x3xi64>
  %value_range = qc.value_range %x : tensor<2x4xf32> -> tensor<2xf32>
  %layer_norm = qc.layer_norm %x epsilon 1.0e-5 : tensor<2x4xf32>

  qc.require <512 - n>, "at most 512 rows"
  %sizes = qc.sizes <n, 2 * n + 1> : tensor<2xi64>
  %iota = qc.iota : tensor<2xi64>
  %scale = qc.get_attr @state ["layer", "scale"] : tensor<f32>
  qc.set_attr @state ["steps"], %scale : tensor<f32>
  %scales = qc.constant dense<[0.5, 1.0, 2.0, 4.0]> : tensor<4xf32>
  %zero = qc.constant dense<128> : tensor<ui8>

  %reshape = qc.reshape %x : tensor<2x4xf32> -> tensor<1x8x1xf32>
  %broadcast = qc.broadcast %x : tensor<2x4xf32> -> tensor<3x2x4xf32>
  %transpose = qc.transpose %x [1, 0] : tensor<2x4xf32> -> tensor<4x2xf32>
  %slice = qc.slice %reshape axis 1 from <3> step 2 : tensor<1x8x1xf32> -> tensor<1x3x1xf32>
  %window = qc.window %line axis 1 step 3 dilation 2 : tensor<2x9xf32> -> tensor<2x3x2xf32>
  %pad = qc.pad %x, %scale before <0, 1> : tensor<2x4xf32>, tensor<f32> -> tensor<2x6xf32>
  %concat = qc.concat %x, %neg axis 1 : tensor<2x4xf32>, tensor<2x4xf32> -> tensor<2x8xf32>
  %gather = qc.gather %x, %iota axis 1 : tensor<2x4xf32>, tensor<2xi64> -> tensor<2x2xf32>
  %scatter = qc.scatter max %x, %iota, %neg : tensor<2x4xf32>, tensor<2xi64>, tensor<2x4xf32>

  // Each optional attribute is there once, and absent once.
  %q = qc.quantize %x, %scale, %zero : tensor<2x4xf32>, tensor<f32>, tensor<ui8> -> tensor<2x4xui8>
  %q1 = qc.quantize %x, %scale, %zero reciprocal
      : tensor<2x4xf32>, tensor<f32>, tensor<ui8> -> tensor<2x4xui8>
  %q2 = qc.quantize %x, %scales, %zero axis 1
      : tensor<2x4xf32>, tensor<4xf32>, tensor<ui8> -> tensor<2x4xui8>
  %d = qc.dequantize %q, %scale, %zero : tensor<2x4xui8>, tensor<f32>, tensor<ui8> -> tensor<2x4xf32>
  %d1 = qc.dequantize %q, %scales, %zero axis 1
      : tensor<2x4xui8>, tensor<4xf32>, tensor<ui8> -> tensor<2x4xf32>
  %r = qc.requantize %cast, %scale, %zero
      : tensor<2x4xi32>, tensor<f32>, tensor<ui8> -> tensor<2x4xui8>
  %r1 = qc.requantize %cast, %scales axis 1 : tensor<2x4xi32>, tensor<4xf32> -> tensor<2x4xf32>
  %b = qc.bias_add %x, %scales : tensor<2x4xf32>, tensor<4xf32>
  %b1 = qc.bias_add %x, %scales axis 1 : tensor<2x4xf32>, tensor<4xf32>

  %dense = qc.dense %q, %q1 zero_points %zero, %zero
      : tensor<2x4xui8>, tensor<2x4xui8>, tensor<ui8>, tensor<ui8> -> tensor<2x2xi32>
  %batch_matmul = qc.batch_matmul %x, %transpose : tensor<2x4xf32>, tensor<4x2xf32> -> tensor<2x2xf32>
  %conv = qc.conv %reshape, %slice steps [3] dilations [2]
      : tensor<1x8x1xf32>, tensor<1x3x1xf32> -> tensor<1x2x1xf32>
  return %x : tensor<2x4xf32>
}
