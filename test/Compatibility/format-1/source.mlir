// Every op of format 1, in each of its forms.
!rows = tensor<?x8xf32, #qc.dims<n>>
!column = tensor<?x1xf32, #qc.dims<n>>
!flags = tensor<?x8xi1, #qc.dims<n>>
!bytes = tensor<?x8xui8, #qc.dims<n>>
!sums = tensor<?x4xi32, #qc.dims<n>>
!scores = tensor<?x4xf32, #qc.dims<n>>
!line = tensor<1x?x8xf32, #qc.dims<n>>
!filtered = tensor<1x?x4xf32, #qc.dims<floordiv(n, 2)>>
!square = tensor<?x?xf32, #qc.dims<n, n>>
!turned = tensor<8x?xf32, #qc.dims<n>>
!numbers = tensor<?xi64, #qc.dims<n>>
!windows = tensor<?x3x3xf32, #qc.dims<n>>
!best = tensor<?x2xi64, #qc.dims<n>>

qc.global @model = {fc = {scale = 0.125 : f64, packed = [dense<[[-127, -116, -105, -94, -83, -72, -61, -50], [-90, -79, -68, -57, -46, -35, -24, -13], [-53, -42, -31, -20, -9, 2, 13, 24], [-16, -5, 6, 17, 28, 39, 50, 61]]> : tensor<4x8xi8>]}}

func.func @main(%u0: !rows {qc.name = "x"})
    -> (!scores {qc.name = "scores"}, !rows, !filtered, !square, !windows, !best, !rows,
        tensor<2xf32>, tensor<1xi64>) {
  qc.require <100 - n>, "at most 100 rows"
  %scale = qc.get_attr @model ["fc", "scale"] : tensor<f32>
  %weights = qc.get_attr @model ["fc", "packed", 0] : tensor<4x8xi8>
  %middle = qc.constant dense<128> : tensor<ui8>
  %zero = qc.constant dense<0> : tensor<i8>
  %bias = qc.constant dense<[5, -6, 7, 800]> : tensor<4xi32>
  %scales = qc.constant dense<[0.001, 0.002, 0.003, 0.004]> : tensor<4xf32>
  %q = qc.quantize %u0, %scale, %middle reciprocal : !rows, tensor<f32>, tensor<ui8> -> !bytes
  %sums = qc.dense %q, %weights zero_points %middle, %zero
      : !bytes, tensor<4x8xi8>, tensor<ui8>, tensor<i8> -> !sums
  %biased = qc.bias_add %sums, %bias axis 1 : !sums, tensor<4xi32>
  %logits = qc.requantize %biased, %scales axis 1 : !sums, tensor<4xf32> -> !scores
  %scores = qc.softmax %logits : !scores

  %u1 = qc.sin %u0 : !rows
  %u2 = qc.cos %u1 : !rows
  %u3 = qc.exp %u2 : !rows
  %u4 = qc.log %u3 : !rows
  %u5 = qc.erf %u4 : !rows
  %u6 = qc.tanh %u5 : !rows
  %u7 = qc.gelu %u6 : !rows
  %u8 = qc.neg %u7 : !rows
  %u9 = qc.abs %u8 : !rows
  %u10 = qc.sqrt %u9 : !rows
  %near = qc.round %u0 : !rows
  %down = qc.floor %u0 : !rows
  %less = qc.compare lt %down, %near : !rows, !rows -> !flags
  %same = qc.compare eq %down, %u0 : !rows, !rows -> !flags
  %either = qc.or %less, %same : !flags, !flags -> !flags
  %both = qc.and %either, %same : !flags, !flags -> !flags
  %one = qc.xor %either, %both : !flags, !flags -> !flags
  %low = qc.min %u10, %u0 : !rows, !rows -> !rows
  %high = qc.max %u10, %u0 : !rows, !rows -> !rows
  %chosen = qc.select %one, %low, %high : !flags, !rows, !rows -> !rows
  %total = qc.sum %u0 axis 1 : !rows -> !column
  %product = qc.reduce_mul %u10 axis 1 : !rows -> !column
  %least = qc.reduce_min %u0 axis 1 : !rows -> !column
  %most = qc.reduce_max %u10 axis 1 : !rows -> !column
  %a = qc.add %chosen, %total : !rows, !column -> !rows
  %b = qc.sub %a, %product : !rows, !column -> !rows
  %c = qc.mul %b, %least : !rows, !column -> !rows
  %d = qc.div %c, %most : !rows, !column -> !rows
  %normal = qc.layer_norm %u0 epsilon 1.0e-5 : !rows
  %e = qc.mul_add %normal, %scale, %d : !rows, tensor<f32>, !rows -> !rows
  %running = qc.running_sum %e axis 0 : !rows

  %taps = qc.constant dense_resource<taps> : tensor<4x2x8xi8>
  %real = qc.dequantize %taps, %scales, %zero axis 0
      : tensor<4x2x8xi8>, tensor<4xf32>, tensor<i8> -> tensor<4x2x8xf32>
  %line = qc.reshape %u0 : !rows -> !line
  %filtered = qc.conv %line, %real steps [2] dilations [1] : !line, tensor<4x2x8xf32> -> !filtered
  %turned = qc.transpose %u0 [1, 0] : !rows -> !turned
  %square = qc.batch_matmul %u0, %turned : !rows, !turned -> !square
  %windows = qc.window %u0 axis 1 step 2 dilation 1 : !rows -> !windows
  %best = qc.top_k %u0 : !rows -> !best

  %numbers = qc.iota : !numbers
  %backwards = qc.slice %numbers axis 0 from <n - 1> step -1 : !numbers -> !numbers
  %mirrored = qc.gather %u0, %backwards axis 0 : !rows, !numbers -> !rows
  %wide = qc.broadcast %total : !column -> tensor<?x4xf32, #qc.dims<n>>
  %padded = qc.pad %total, %scale before <0, 1> : !column, tensor<f32> -> !scores
  %joined = qc.concat %wide, %padded axis 1 : !scores, !scores -> !rows
  %moved = qc.scatter add %mirrored, %numbers, %joined : !rows, !numbers, !rows
  %range = qc.value_range %u0 : !rows -> tensor<2xf32>
  %size = qc.sizes <2 * min(n, 4) + max(n, 9)> : tensor<1xi32>
  %count = qc.cast %size : tensor<1xi32> -> tensor<1xi64>
  return %scores, %running, %filtered, %square, %windows, %best, %moved, %range, %count
      : !scores, !rows, !filtered, !square, !windows, !best, !rows, tensor<2xf32>, tensor<1xi64>
}

{-# dialect_resources: {builtin: {taps: "0x01000000FCFDFEFF0001020304FCFDFEFF0001020304FCFDFEFF0001020304FCFDFEFF0001020304FCFDFEFF0001020304FCFDFEFF0001020304FCFDFEFF0001020304FC"}} #-}
