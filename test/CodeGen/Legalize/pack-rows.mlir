// RUN: quant-opt %s --qc-pack-rows --canonicalize --split-input-file | FileCheck %s

!all = tensor<?x4xf32, #qc.dims<all>>
!rows = tensor<?x4xf32, #qc.dims<n>>
!keys = tensor<4x?xf32, #qc.dims<n>>
!scores = tensor<?x?xf32, #qc.dims<n, n>>

// Only attention loops. The transpose treats rows alone, and so stays with the first product.
// CHECK-LABEL: func @attention(
// CHECK-SAME:    %[[X:[^:]+]]: {{[^%]+}}%[[W:[^:]+]]:
// CHECK:         %[[ROWS:.+]] = qc.ragged_loop
// CHECK:         %[[Q:.+]] = qc.dense %[[ROWS]], %[[W]] {{.+}} -> tensor<?x4xf32, #qc.dims<all>>
// CHECK:         %[[K:.+]] = qc.transpose %[[Q]]
// CHECK:         %[[MIXED:.+]] = qc.ragged_loop "i", "start", "n"
// CHECK-DAG:       qc.slice %[[Q]] axis 0 from <start>
// CHECK-DAG:       qc.slice %[[K]] axis 1 from <start>
// CHECK:           qc.softmax
// CHECK:           qc.yield
// CHECK:         %[[OUT:.+]] = qc.dense %[[MIXED]], %[[W]]
// CHECK:         %[[Y:.+]] = qc.add %[[OUT]], %[[ROWS]]
// CHECK:         return %[[Y]]
func.func @attention(%x: !all, %w: tensor<4x4xf32>, %offsets: tensor<4xi64>) -> !all {
  %y = qc.ragged_loop "i", "start", "n" in %offsets : tensor<4xi64> to <all> -> !all {
    %own = qc.slice %x axis 0 from <start> step 1 : !all -> !rows
    %q = qc.dense %own, %w : !rows, tensor<4x4xf32> -> !rows
    %k = qc.transpose %q [1, 0] : !rows -> !keys
    %scores = qc.batch_matmul %q, %k : !rows, !keys -> !scores
    %shares = qc.softmax %scores : !scores
    %mixed = qc.batch_matmul %shares, %q : !scores, !rows -> !rows
    %out = qc.dense %mixed, %w : !rows, tensor<4x4xf32> -> !rows
    %sum = qc.add %out, %own : !rows, !rows -> !rows
    qc.yield %sum : !rows
  }
  return %y : !all
}

// -----

!all = tensor<?x4xf32, #qc.dims<all>>
!rows = tensor<?x4xf32, #qc.dims<n>>
!bytes = tensor<?x4xui8, #qc.dims<n>>
!sums = tensor<?x4xi32, #qc.dims<n>>

// Each step finds its own scale. Its product with the weights' scales is computed for each row.
// CHECK-LABEL: func @scale_for_each_step(
// CHECK:         %[[STEP:.+]]:2 = qc.ragged_loop
// CHECK:           qc.value_range
// CHECK:           %[[BYTES:.+]] = qc.quantize
// CHECK:           %[[REPEATED:.+]] = qc.broadcast {{.+}} -> tensor<?xf32, #qc.dims<n>>
// CHECK:           qc.yield %[[BYTES]], %[[REPEATED]]
// CHECK:         %[[SUMS:.+]] = qc.dense %[[STEP]]#0
// CHECK:         %[[COLUMN:.+]] = qc.reshape %[[STEP]]#1 {{.+}} -> tensor<?x1xf32, #qc.dims<all>>
// CHECK:         %[[SCALES:.+]] = qc.mul %[[COLUMN]]
// CHECK:         %[[REAL:.+]] = qc.cast %[[SUMS]]
// CHECK:         qc.mul %[[REAL]], %[[SCALES]]
func.func @scale_for_each_step(%x: !all, %w: tensor<4x4xi8>, %s: tensor<4xf32>,
                               %offsets: tensor<4xi64>) -> !all {
  %zero = qc.constant dense<0> : tensor<ui8>
  %y = qc.ragged_loop "i", "start", "n" in %offsets : tensor<4xi64> to <all> -> !all {
    %own = qc.slice %x axis 0 from <start> step 1 : !all -> !rows
    %range = qc.value_range %own : !rows -> tensor<2xf32>
    %top = qc.slice %range axis 0 from <1> step 1 : tensor<2xf32> -> tensor<1xf32>
    %scale = qc.reshape %top : tensor<1xf32> -> tensor<f32>
    %bytes = qc.quantize %own, %scale, %zero : !rows, tensor<f32>, tensor<ui8> -> !bytes
    %sums = qc.dense %bytes, %w : !bytes, tensor<4x4xi8> -> !sums
    %scales = qc.mul %scale, %s : tensor<f32>, tensor<4xf32> -> tensor<4xf32>
    %out = qc.requantize %sums, %scales axis 1 : !sums, tensor<4xf32> -> !rows
    qc.yield %out : !rows
  }
  return %y : !all
}

// -----

!all = tensor<?x4xf32, #qc.dims<all>>
!rows = tensor<?x4xf32, #qc.dims<n>>
!keys = tensor<4x?xf32, #qc.dims<n>>
!square = tensor<?x?xf32, #qc.dims<n, n>>

// A square that outlasts a product is stored with the longest step's columns.
// CHECK-LABEL: func @square_crosses_a_product(
// CHECK:         qc.reduce_max
// CHECK:         qc.bind_size "[[MOST:[^"]+]]"
// CHECK:         %[[FIRST:.+]]:2 = qc.ragged_loop {{.+}} tensor<?x?xf32, #qc.dims<all, "[[MOST]]">>
// CHECK:           qc.pad
// CHECK:         qc.dense
// CHECK:         qc.ragged_loop
// CHECK:           %[[WIDE:.+]] = qc.slice %[[FIRST]]#1 axis 0 from <start>
// CHECK:           qc.slice %[[WIDE]] axis 1 from <0>
func.func @square_crosses_a_product(%x: !all, %w: tensor<4x4xf32>, %offsets: tensor<4xi64>) -> !all {
  %y = qc.ragged_loop "i", "start", "n" in %offsets : tensor<4xi64> to <all> -> !all {
    %own = qc.slice %x axis 0 from <start> step 1 : !all -> !rows
    %k = qc.transpose %own [1, 0] : !rows -> !keys
    %square = qc.batch_matmul %own, %k : !rows, !keys -> !square
    %v = qc.dense %own, %w : !rows, tensor<4x4xf32> -> !rows
    %out = qc.batch_matmul %square, %v : !square, !rows -> !rows
    qc.yield %out : !rows
  }
  return %y : !all
}

// -----

!all = tensor<?x4xf32, #qc.dims<all>>
!rows = tensor<?x4xf32, #qc.dims<n>>

// CHECK-LABEL: func @negative_weights_of_the_step(
// CHECK:         qc.ragged_loop
// CHECK:           qc.dense {{.+}} -> tensor<?x4xf32, #qc.dims<n>>
// CHECK-NOT:     qc.ragged_loop
func.func @negative_weights_of_the_step(%x: !all, %ws: tensor<12x4xf32>, %offsets: tensor<4xi64>) -> !all {
  %y = qc.ragged_loop "i", "start", "n" in %offsets : tensor<4xi64> to <all> -> !all {
    %own = qc.slice %x axis 0 from <start> step 1 : !all -> !rows
    %w = qc.slice %ws axis 0 from <4 * i> step 1 : tensor<12x4xf32> -> tensor<4x4xf32>
    %out = qc.dense %own, %w : !rows, tensor<4x4xf32> -> !rows
    qc.yield %out : !rows
  }
  return %y : !all
}

// -----

!all = tensor<?x4xf32, #qc.dims<all>>
!rows = tensor<?x4xf32, #qc.dims<n>>
!some = tensor<?x4xf32, #qc.dims<k>>
!dots = tensor<?x?xf32, #qc.dims<n, k>>

// No memory for %keys could be set aside before the steps run.
// CHECK-LABEL: func @negative_size_from_data(
// CHECK:         qc.ragged_loop
// CHECK:           qc.dense {{.+}} -> tensor<?x4xf32, #qc.dims<n>>
// CHECK-NOT:     qc.ragged_loop
func.func @negative_size_from_data(%x: !all, %w: tensor<4x4xf32>, %counts: tensor<3xi64>,
                                   %offsets: tensor<4xi64>) -> !all {
  %y = qc.ragged_loop "i", "start", "n" in %offsets : tensor<4xi64> to <all> -> !all {
    %list = qc.slice %counts axis 0 from <i> step 1 : tensor<3xi64> -> tensor<1xi64>
    %count = qc.reshape %list : tensor<1xi64> -> tensor<i64>
    qc.bind_size "k", %count : tensor<i64>
    %some = qc.slice %x axis 0 from <0> step 1 : !all -> !some
    %keys = qc.exp %some : !some
    %own = qc.slice %x axis 0 from <start> step 1 : !all -> !rows
    %q = qc.dense %own, %w : !rows, tensor<4x4xf32> -> !rows
    %turned = qc.transpose %keys [1, 0] : !some -> tensor<4x?xf32, #qc.dims<k>>
    %dots = qc.batch_matmul %q, %turned : !rows, tensor<4x?xf32, #qc.dims<k>> -> !dots
    %out = qc.batch_matmul %dots, %keys : !dots, !some -> !rows
    qc.yield %out : !rows
  }
  return %y : !all
}

// -----

!all = tensor<?x4xf32, #qc.dims<all>>
!rows = tensor<?x4xf32, #qc.dims<n>>
!halves = tensor<?x2xf32, #qc.dims<2 * n>>

// Each position has two rows, as it has for two experts.
// CHECK-LABEL: func @multiple_of_the_length(
// CHECK:         %[[Y:.+]] = qc.dense {{.+}} -> tensor<?x2xf32, #qc.dims<2 * all>>
// CHECK:         qc.ragged_loop
// CHECK:           qc.slice %[[Y]] axis 0 from <2 * start>
func.func @multiple_of_the_length(%x: !all, %w: tensor<2x2xf32>, %offsets: tensor<4xi64>) -> !all {
  %y = qc.ragged_loop "i", "start", "n" in %offsets : tensor<4xi64> to <all> -> !all {
    %own = qc.slice %x axis 0 from <start> step 1 : !all -> !rows
    %halves = qc.reshape %own : !rows -> !halves
    %turned = qc.dense %halves, %w : !halves, tensor<2x2xf32> -> !halves
    %joined = qc.reshape %turned : !halves -> !rows
    qc.yield %joined : !rows
  }
  return %y : !all
}
