// RUN: quant-opt %s --split-input-file --qc-fuse-kernels --qc-build-plan | FileCheck %s

// CHECK:      plan.signature
// CHECK-NEXT:   plan.input_port "views" as tensor<?x6xf32, #qc.dims<n>>
// CHECK-NEXT:   plan.output_port "output_0"
// CHECK-NEXT:   plan.input_size "n" input 0 axis 0
// CHECK:      plan.nest <2, n> {
// CHECK-NEXT:   plan.view %{{.+}} offset <1> strides <3, 6> : <input> -> <f32>
// CHECK-NOT:  plan.nest
func.func @main(%x: tensor<?x6xf32, #qc.dims<n>> {qc.name = "views"}) -> tensor<2x?xf32, #qc.dims<n>>
    attributes {qc.target = "x86-avx2"} {
  %0 = qc.slice %x axis 1 from <1> step 3 : tensor<?x6xf32, #qc.dims<n>> -> tensor<?x2xf32, #qc.dims<n>>
  %1 = qc.transpose %0 [1, 0] : tensor<?x2xf32, #qc.dims<n>> -> tensor<2x?xf32, #qc.dims<n>>
  %2 = qc.exp %1 : tensor<2x?xf32, #qc.dims<n>>
  return %2 : tensor<2x?xf32, #qc.dims<n>>
}

// -----

// Each half is stored where the result has it.
// CHECK-LABEL: "concat_in_place"
// CHECK:         %[[RESULT:.+]] = plan.output 0
// CHECK:         qc.exp
// CHECK-NEXT:    plan.view %[[RESULT]] offset <0> strides <8, 1>
// CHECK:         qc.log
// CHECK-NEXT:    plan.view %[[RESULT]] offset <4> strides <8, 1>
// CHECK-NOT:     plan.nest
func.func @main(%x: tensor<2x4xf32> {qc.name = "concat_in_place"}) -> tensor<2x8xf32>
    attributes {qc.target = "x86-avx2"} {
  %0 = qc.exp %x : tensor<2x4xf32>
  %1 = qc.log %x : tensor<2x4xf32>
  %2 = qc.concat %0, %1 axis 1 : tensor<2x4xf32>, tensor<2x4xf32> -> tensor<2x8xf32>
  return %2 : tensor<2x8xf32>
}

// -----

// Only the two borders are copies.
// CHECK-LABEL: "pad_in_place"
// CHECK:         %[[RESULT:.+]] = plan.output 0
// CHECK:         qc.exp
// CHECK-NEXT:    plan.view %[[RESULT]] offset <1> strides <7, 1>
// CHECK-NOT:     plan.nest <2, 4>
// CHECK:         plan.nest <2, 1>
// CHECK:         plan.nest <2, 2>
// CHECK-NOT:     plan.nest
func.func @main(%x: tensor<2x4xf32> {qc.name = "pad_in_place"}, %fill: tensor<f32>) -> tensor<2x7xf32>
    attributes {qc.target = "x86-avx2"} {
  %0 = qc.exp %x : tensor<2x4xf32>
  %1 = qc.pad %0, %fill before <0, 1> : tensor<2x4xf32>, tensor<f32> -> tensor<2x7xf32>
  return %1 : tensor<2x7xf32>
}

// -----

// No strides express a transposed matrix as one row.
// CHECK-LABEL: "copied_view"
// CHECK:         %[[COPY:.+]] = plan.alloc <24>
// CHECK:         plan.nest <3, 2>
// CHECK:         plan.nest <6>
// CHECK-NEXT:      plan.view %[[COPY]] offset <0> strides <1>
func.func @main(%x: tensor<2x3xf32> {qc.name = "copied_view"}) -> tensor<6xf32>
    attributes {qc.target = "x86-avx2"} {
  %0 = qc.transpose %x [1, 0] : tensor<2x3xf32> -> tensor<3x2xf32>
  %1 = qc.reshape %0 : tensor<3x2xf32> -> tensor<6xf32>
  %2 = qc.exp %1 : tensor<6xf32>
  return %2 : tensor<6xf32>
}

// -----

// The rounding and its inverse share one zero point, by which the emitter knows that they cancel.
// CHECK-LABEL: "round_trip"
// CHECK:         qc.quantize %{{.+}}, %{{.+}}, %[[ZERO:[^ ]+]] :
// CHECK:         qc.dequantize %{{.+}}, %{{.+}}, %[[ZERO]] :
func.func @main(%x: tensor<8xf32> {qc.name = "round_trip"}, %s: tensor<f32>) -> tensor<8xf32>
    attributes {qc.target = "x86-avx2"} {
  %z = qc.constant dense<3> : tensor<i8>
  %0 = qc.quantize %x, %s, %z : tensor<8xf32>, tensor<f32>, tensor<i8> -> tensor<8xi8>
  %1 = qc.dequantize %0, %s, %z : tensor<8xi8>, tensor<f32>, tensor<i8> -> tensor<8xf32>
  return %1 : tensor<8xf32>
}

// -----

// A part is stored in place also through a reshape.
// CHECK-LABEL: "reshaped_part"
// CHECK:         %[[RESULT:.+]] = plan.output 0
// CHECK:         qc.exp
// CHECK-NEXT:    plan.view %[[RESULT]] offset <0> strides <12, 4, 1>
// CHECK:         qc.log
// CHECK-NOT:     plan.nest
func.func @main(%x: tensor<2x2x4xf32> {qc.name = "reshaped_part"}, %y: tensor<2x4xf32>) -> tensor<2x12xf32>
    attributes {qc.target = "x86-avx2"} {
  %0 = qc.exp %x : tensor<2x2x4xf32>
  %1 = qc.reshape %0 : tensor<2x2x4xf32> -> tensor<2x8xf32>
  %2 = qc.log %y : tensor<2x4xf32>
  %3 = qc.concat %1, %2 axis 1 : tensor<2x8xf32>, tensor<2x4xf32> -> tensor<2x12xf32>
  return %3 : tensor<2x12xf32>
}

// -----

// CHECK-LABEL: "stored_transposed"
// CHECK:         %[[RESULT:.+]] = plan.output 0
// CHECK:         qc.exp
// CHECK-NEXT:    plan.view %[[RESULT]] offset <0> strides <1, 20>
// CHECK-NOT:     plan.nest
func.func @main(%x: tensor<20x8xf32> {qc.name = "stored_transposed"}) -> tensor<8x20xf32>
    attributes {qc.target = "x86-avx2"} {
  %0 = qc.exp %x : tensor<20x8xf32>
  %1 = qc.transpose %0 [1, 0] : tensor<20x8xf32> -> tensor<8x20xf32>
  return %1 : tensor<8x20xf32>
}

// -----

// Both lookups read one copy, in which each row is adjacent.
// CHECK-LABEL: "transposed_table"
// CHECK:         %[[COPY:.+]] = plan.alloc <640>
// CHECK-NOT:     plan.alloc
// CHECK:         plan.view %[[COPY]] offset <0> strides <0, 1>
// CHECK-NOT:     plan.alloc
// CHECK:         plan.view %[[COPY]] offset <0> strides <0, 1>
func.func @main(%x: tensor<8x20xf32> {qc.name = "transposed_table"}, %i: tensor<9xi64>, %j: tensor<9xi64>)
    -> (tensor<9x8xf32>, tensor<9x8xf32>) attributes {qc.target = "x86-avx2"} {
  %0 = qc.transpose %x [1, 0] : tensor<8x20xf32> -> tensor<20x8xf32>
  %1 = qc.gather %0, %i axis 0 : tensor<20x8xf32>, tensor<9xi64> -> tensor<9x8xf32>
  %2 = qc.gather %0, %j axis 0 : tensor<20x8xf32>, tensor<9xi64> -> tensor<9x8xf32>
  return %1, %2 : tensor<9x8xf32>, tensor<9x8xf32>
}

// -----

// A softmax would gather the bias, so that is copied first: once, and not for each of the batch.
// CHECK-LABEL: "transposed_bias"
// CHECK:         %[[COPY:.+]] = plan.alloc <1600>
// CHECK:         plan.nest <3, 20, 20>
// CHECK:         plan.view %[[COPY]] offset <0> strides <0, 20, 1>
// CHECK:         plan.softmax
func.func @main(%x: tensor<3x20x20xf32> {qc.name = "transposed_bias"}, %bias: tensor<1x20x20xf32>)
    -> tensor<3x20x20xf32> attributes {qc.target = "x86-avx2"} {
  %0 = qc.transpose %bias [0, 2, 1] : tensor<1x20x20xf32> -> tensor<1x20x20xf32>
  %1 = qc.broadcast %0 : tensor<1x20x20xf32> -> tensor<3x20x20xf32>
  %2 = qc.add %x, %1 : tensor<3x20x20xf32>, tensor<3x20x20xf32> -> tensor<3x20x20xf32>
  %3 = qc.softmax %2 : tensor<3x20x20xf32>
  return %3 : tensor<3x20x20xf32>
}
