// RUN: quant-opt %s --split-input-file --verify-diagnostics

func.func @unnamed_dynamic_size(%x: tensor<?xf32>) {
  // expected-error @below {{with named sizes}}
  %y = qc.neg %x : tensor<?xf32>
  return
}

// -----

func.func @sizes_c1() {
  // expected-error @below {{expects a result of shape [2], got [3]}}
  %y = qc.sizes <1, n> : tensor<3xi64>
  return
}

// -----

func.func @iota_c1() {
  // expected-error @below {{expects a result of rank 1, got rank 2}}
  %y = qc.iota : tensor<2x2xi64>
  return
}

// -----

func.func @constant_c1() {
  // expected-error @below {{expects 4 bytes of data, got 0}}
  %y = qc.constant dense_resource<missing> : tensor<4xi8>
  return
}

// -----

func.func @unknown_size_function() {
  // expected-error @below {{expected floordiv, min or max}}
  %y = qc.sizes <mod(n, 2)> : tensor<i64>
  return
}

// -----

func.func @add_c1_operands(%a: tensor<2xf32>, %b: tensor<?xf32, #qc.dims<n>>) {
  // expected-error @below {{cannot broadcast [n] to [2]}}
  %y = qc.add %a, %b : tensor<2xf32>, tensor<?xf32, #qc.dims<n>> -> tensor<2xf32>
  return
}

// -----

func.func @cast_c1(%x: tensor<2xf32>) {
  // expected-error @below {{expects a result of shape [2], got [1, 2]}}
  %y = qc.cast %x : tensor<2xf32> -> tensor<1x2xi8>
  return
}

// -----

func.func @reshape_c1(%x: tensor<6xf32>) {
  // expected-error @below {{cannot reshape [6] to [4]}}
  %y = qc.reshape %x : tensor<6xf32> -> tensor<4xf32>
  return
}

// -----

func.func @broadcast_c1(%x: tensor<2xf32>) {
  // expected-error @below {{cannot broadcast [2] to [4]}}
  %y = qc.broadcast %x : tensor<2xf32> -> tensor<4xf32>
  return
}

// -----

func.func @transpose_c1(%x: tensor<2x2xf32>) {
  // expected-error @below {{expects a permutation of 2 axes}}
  %y = qc.transpose %x [0, 0] : tensor<2x2xf32> -> tensor<2x2xf32>
  return
}

// -----

func.func @transpose_c2(%x: tensor<2x3xf32>) {
  // expected-error @below {{expects a result of shape [3, 2]}}
  %y = qc.transpose %x [1, 0] : tensor<2x3xf32> -> tensor<2x3xf32>
  return
}

// -----

func.func @slice_c1(%x: tensor<4xf32>) {
  // expected-error @below {{expects an axis in [0, 1), got -1}}
  %y = qc.slice %x axis -1 from <0> step 1 : tensor<4xf32> -> tensor<2xf32>
  return
}

// -----

func.func @slice_c2(%x: tensor<4x2xf32>) {
  // expected-error @below {{expects a result of shape [2, 2]}}
  %y = qc.slice %x axis 0 from <0> step 1 : tensor<4x2xf32> -> tensor<2x1xf32>
  return
}

// -----

func.func @slice_c3(%x: tensor<4xf32>) {
  // expected-error @below {{reads outside axis 0 of [4]}}
  %y = qc.slice %x axis 0 from <2> step 2 : tensor<4xf32> -> tensor<2xf32>
  return
}

// -----

func.func @concat_c1(%x: tensor<2xf32>) {
  // expected-error @below {{expects an axis in [0, 1), got 1}}
  %y = qc.concat %x axis 1 : tensor<2xf32> -> tensor<2xf32>
  return
}

// -----

func.func @concat_c2(%x: tensor<2x2xf32>) {
  // expected-error @below {{cannot join [2, 2] into [2, 3] along axis 0}}
  %y = qc.concat %x axis 0 : tensor<2x2xf32> -> tensor<2x3xf32>
  return
}

// -----

func.func @concat_c3(%x: tensor<2xf32>) {
  // expected-error @below {{expects a result of shape [4]}}
  %y = qc.concat %x, %x axis 0 : tensor<2xf32>, tensor<2xf32> -> tensor<3xf32>
  return
}

// -----

func.func @gather_c1(%x: tensor<2xf32>, %i: tensor<i64>) {
  // expected-error @below {{expects an axis in [0, 1), got 1}}
  %y = qc.gather %x, %i axis 1 : tensor<2xf32>, tensor<i64> -> tensor<f32>
  return
}

// -----

func.func @gather_c2(%x: tensor<2xf32>, %i: tensor<i64>) {
  // expected-error @below {{expects a result of shape []}}
  %y = qc.gather %x, %i axis 0 : tensor<2xf32>, tensor<i64> -> tensor<1xf32>
  return
}

// -----

func.func @quantize_c1(%x: tensor<2xf32>, %s: tensor<f32>, %z: tensor<i8>) {
  // expected-error @below {{expects a result of shape [2]}}
  %y = qc.quantize %x, %s, %z : tensor<2xf32>, tensor<f32>, tensor<i8> -> tensor<3xi8>
  return
}

// -----

func.func @quantize_c2(%x: tensor<2xf32>, %s: tensor<f32>, %z: tensor<i8>) {
  // expected-error @below {{expects a zero point of type 'ui8'}}
  %y = qc.quantize %x, %s, %z : tensor<2xf32>, tensor<f32>, tensor<i8> -> tensor<2xui8>
  return
}

// -----

func.func @dequantize_c3(%x: tensor<2xi8>, %s: tensor<3xf32>, %z: tensor<i8>) {
  // expected-error @below {{expects a scale and zero point of shape [2], got [3]}}
  %y = qc.dequantize %x, %s, %z axis 0 : tensor<2xi8>, tensor<3xf32>, tensor<i8> -> tensor<2xf32>
  return
}

// -----

func.func @requantize_c2(%x: tensor<2xi32>, %s: tensor<f32>) {
  // expected-error @below {{expects one zero point of an integer result's type}}
  %y = qc.requantize %x, %s : tensor<2xi32>, tensor<f32> -> tensor<2xi8>
  return
}

// -----

func.func @requantize_c3(%x: tensor<2xi32>, %s: tensor<1x2xf32>) {
  // expected-error @below {{expects a scale of rank 0 or 1}}
  %y = qc.requantize %x, %s : tensor<2xi32>, tensor<1x2xf32> -> tensor<2xf32>
  return
}

// -----

func.func @requantize_c4(%x: tensor<2xi32>, %s: tensor<2xf32>) {
  // expected-error @below {{expects an axis in [0, 1), got 1}}
  %y = qc.requantize %x, %s axis 1 : tensor<2xi32>, tensor<2xf32> -> tensor<2xf32>
  return
}

// -----

func.func @bias_add_c1(%x: tensor<2xi32>) {
  // expected-error @below {{expects an axis in [0, 1), got 1}}
  %y = qc.bias_add %x, %x axis 1 : tensor<2xi32>, tensor<2xi32>
  return
}

// -----

func.func @bias_add_c2(%x: tensor<2x2xi32>) {
  // expected-error @below {{expects a bias of rank 1}}
  %y = qc.bias_add %x, %x : tensor<2x2xi32>, tensor<2x2xi32>
  return
}

// -----

func.func @dense_c1(%x: tensor<2x3xf32>, %w: tensor<3x4xf32>) {
  // expected-error @below {{cannot multiply [2, 3] by [3, 4]}}
  %y = qc.dense %x, %w : tensor<2x3xf32>, tensor<3x4xf32> -> tensor<2x4xf32>
  return
}

// -----

func.func @dense_c2(%x: tensor<2x2xf32>, %w: tensor<2x2xi8>) {
  // expected-error @below {{all float or all integer}}
  %y = qc.dense %x, %w : tensor<2x2xf32>, tensor<2x2xi8> -> tensor<2x2xf32>
  return
}

// -----

func.func @dense_c3(%x: tensor<2x2xi8>, %z: tensor<ui8>) {
  // expected-error @below {{expects a zero point of type 'i8'}}
  %y = qc.dense %x, %x zero_points %z, %z
      : tensor<2x2xi8>, tensor<2x2xi8>, tensor<ui8>, tensor<ui8> -> tensor<2x2xi32>
  return
}

// -----

func.func @dense_c4(%x: tensor<2x2xi8>, %z: tensor<2xi8>) {
  // expected-error @below {{expects a zero point that broadcasts to [2, 1], got [2]}}
  %y = qc.dense %x, %x zero_points %z, %z
      : tensor<2x2xi8>, tensor<2x2xi8>, tensor<2xi8>, tensor<2xi8> -> tensor<2x2xi32>
  return
}

// -----

func.func @batch_matmul_c1(%a: tensor<2x1x1xf32>, %b: tensor<3x1x1xf32>) {
  // expected-error @below {{cannot multiply [2, 1, 1] by [3, 1, 1]}}
  %y = qc.batch_matmul %a, %b : tensor<2x1x1xf32>, tensor<3x1x1xf32> -> tensor<2x1x1xf32>
  return
}

// -----

func.func @sum_c1(%x: tensor<2xf32>) {
  // expected-error @below {{expects an axis in [0, 1), got 1}}
  %y = qc.sum %x axis 1 : tensor<2xf32> -> tensor<1xf32>
  return
}

// -----

func.func @sum_c2(%x: tensor<2xf32>) {
  // expected-error @below {{expects a result of shape [1]}}
  %y = qc.sum %x axis 0 : tensor<2xf32> -> tensor<f32>
  return
}

// -----

func.func @value_range_c1(%x: tensor<2xf32>) {
  // expected-error @below {{expects a result of shape [2]}}
  %y = qc.value_range %x : tensor<2xf32> -> tensor<f32>
  return
}

// -----

func.func @softmax_of_scalar(%x: tensor<f32>) {
  // expected-error @below {{input has an axis}}
  %y = qc.softmax %x : tensor<f32>
  return
}

// -----

func.func @window_axis(%x: tensor<4xf32>) {
  // expected-error @below {{expects an axis in [0, 1), got 1}}
  %y = qc.window %x axis 1 step 1 dilation 1 : tensor<4xf32> -> tensor<3x2xf32>
  return
}

// -----

func.func @window_step(%x: tensor<4xf32>) {
  // expected-error @below {{expects a positive step}}
  %y = qc.window %x axis 0 step 0 dilation 1 : tensor<4xf32> -> tensor<3x2xf32>
  return
}

// -----

func.func @window_count(%x: tensor<4xf32>) {
  // expected-error @below {{expects a result of shape [3, 2]}}
  %y = qc.window %x axis 0 step 1 dilation 1 : tensor<4xf32> -> tensor<4x2xf32>
  return
}

// -----

func.func @pad_fill(%x: tensor<4xf32>) {
  // expected-error @below {{expects a fill of rank 0}}
  %y = qc.pad %x, %x before <1> : tensor<4xf32>, tensor<4xf32> -> tensor<5xf32>
  return
}

// -----

func.func @pad_amounts(%x: tensor<4xf32>, %f: tensor<f32>) {
  // expected-error @below {{expects 1 amounts and sizes}}
  %y = qc.pad %x, %f before <1, 1> : tensor<4xf32>, tensor<f32> -> tensor<5xf32>
  return
}

// -----

func.func @pad_border(%x: tensor<4xf32>, %f: tensor<f32>) {
  // expected-error @below {{expects no negative border}}
  %y = qc.pad %x, %f before <2> : tensor<4xf32>, tensor<f32> -> tensor<5xf32>
  return
}

// -----

func.func @scatter_shapes(%x: tensor<4xf32>, %i: tensor<4xi64>) {
  // expected-error @below {{expects shapes [n, w], [m] and [m, w]}}
  %y = qc.scatter add %x, %i, %x : tensor<4xf32>, tensor<4xi64>, tensor<4xf32>
  return
}

// -----

func.func @scatter_booleans(%x: tensor<4x1xi1>, %i: tensor<4xi64>) {
  // expected-error @below {{can only replace booleans}}
  %y = qc.scatter add %x, %i, %x : tensor<4x1xi1>, tensor<4xi64>, tensor<4x1xi1>
  return
}

// -----

func.func @running_sum_axis(%x: tensor<4xf32>) {
  // expected-error @below {{expects an axis in [0, 1), got 1}}
  %y = qc.running_sum %x axis 1 : tensor<4xf32>
  return
}

// -----

func.func @top_k_shape(%x: tensor<2x4xf32>) {
  // expected-error @below {{expects a result of shape [2, 3]}}
  %y = qc.top_k %x : tensor<2x4xf32> -> tensor<3x3xi64>
  return
}

// -----

func.func @conv_steps(%x: tensor<1x4x2xf32>) {
  // expected-error @below {{a positive size, step and dilation}}
  %y = qc.conv %x, %x steps [] dilations []
      : tensor<1x4x2xf32>, tensor<1x4x2xf32> -> tensor<1x1x1xf32>
  return
}

// -----

func.func @conv_groups(%x: tensor<1x4x2xf32>, %w: tensor<3x1x1xf32>) {
  // expected-error @below {{cannot multiply [1, 4, 2] by [3, 1, 1]}}
  %y = qc.conv %x, %w steps [1] dilations [1]
      : tensor<1x4x2xf32>, tensor<3x1x1xf32> -> tensor<1x4x3xf32>
  return
}

// -----

func.func @kernel_yields_an_outer_value(%x: tensor<4xf32>) {
  // expected-error @below {{expects its body to yield one value of its own for each result}}
  %y = qc.kernel -> tensor<4xf32> {
    qc.yield %x : tensor<4xf32>
  }
  return
}

// -----

func.func @suppress_a_matrix(%x: tensor<2x4xf32>, %t: tensor<f32>) {
  // expected-error @below {{expects edges of rank 1}}
  %y = qc.suppress %x, %x, %x, %x above %t limit <2> : tensor<2x4xf32>, tensor<f32> -> tensor<2x4xi1>
  return
}

// -----

func.func @suppress_by_a_list(%x: tensor<4xf32>) {
  // expected-error @below {{expects a largest overlap of rank 0}}
  %y = qc.suppress %x, %x, %x, %x above %x limit <2> : tensor<4xf32>, tensor<4xf32> -> tensor<4xi1>
  return
}

// -----

func.func @join_sizes_c1_input(%x: tensor<?xf32, #qc.dims<a>>) {
  // expected-error@+1 {{defines 'a' a second time}}
  qc.join_sizes "a" = <a, 3>
  return
}

// -----

func.func @join_sizes_c1_join(%x: tensor<?xf32, #qc.dims<a>>) {
  // expected-error@+1 {{defines 'j' a second time}}
  qc.join_sizes "j" = <a, 3>
  qc.join_sizes "j" = <a, 4>
  return
}

// -----

func.func @join_sizes_c2(%x: tensor<?xf32, #qc.dims<a>>) {
  // expected-error@+1 {{expects a number or the size of an input, got j}}
  qc.join_sizes "j" = <a, j>
  return
}

// -----

func.func @require_broadcast_c1(%x: tensor<?xf32, #qc.dims<a>>) {
  // expected-error@+1 {{expects sizes of inputs or joins, got b}}
  qc.require_broadcast <a> to <2 * b>
  return
}

// -----

func.func @dense_c5_integers(%x: tensor<2x4xi8>) {
  // expected-error@+1 {{can round only floats to int16}}
  %y = qc.dense %x, %x int16 per_column : tensor<2x4xi8>, tensor<2x4xi8> -> tensor<2x2xi32>
  return
}

// -----

func.func @dense_c5_widths(%x: tensor<2x4xi16>, %w: tensor<2x4xi8>) {
  // expected-error@+1 {{expects an i16 operand to come with another}}
  %y = qc.dense %x, %w : tensor<2x4xi16>, tensor<2x4xi8> -> tensor<2x2xi32>
  return
}

// -----

func.func @round_rows_c1(%x: tensor<2x4xf32>) {
  // expected-error@+1 {{expects a code for each element, and a scale for each row}}
  %y:2 = qc.round_rows %x {max_peak = 9 : si64} : tensor<2x4xf32> -> tensor<2x4xi16>, tensor<2xf32>
  return
}

// -----

func.func @round_rows_c2(%x: tensor<2x4xf32>) {
  // expected-error@+1 {{one that keeps the codes within 16 bits}}
  %y:2 = qc.round_rows %x {max_l2 = 65000 : si64}
      : tensor<2x4xf32> -> tensor<2x4xi16>, tensor<2x1xf32>
  return
}
