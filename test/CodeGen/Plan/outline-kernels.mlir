// RUN: quant-opt %s --split-input-file --qc-legalize=targets=x86-avx512vnni --qc-plan | FileCheck %s

!bytes = tensor<?x64xui8, #qc.dims<rows>>
!sums = tensor<?x64xi32, #qc.dims<rows>>

// Only the middle layers have equal kinds of buffer. That the first of them scales by the same
// constant twice makes no difference.
// CHECK-LABEL: "equal_layers"
// CHECK:         plan.dispatch @{{.+}} "product: qc.dense to qc.requantize" reads(%{{.+}}!plan.buffer<input>
// CHECK:         plan.dispatch @[[KERNEL:[a-z_0-9]+]] "rows: first"
// CHECK-NEXT:    plan.weights
// CHECK:         plan.dispatch @[[KERNEL]] "rows: second"
func.func @main(%x: !bytes {qc.name = "equal_layers"}) -> tensor<?x64xf32, #qc.dims<rows>> {
  %w = qc.constant dense<1> : tensor<64x64xi8>
  %half = qc.constant dense<0.5> : tensor<f32>
  %third = qc.constant dense<0.33> : tensor<f32>
  %0 = qc.dense %x, %w : !bytes, tensor<64x64xi8> -> !sums
  %1 = qc.requantize %0, %half : !sums, tensor<f32> -> tensor<?x64xf32, #qc.dims<rows>>
  %2 = qc.reshape %1 : tensor<?x64xf32, #qc.dims<rows>> -> tensor<?x32xf32, #qc.dims<2 * rows>>
  %3 = qc.softmax %2 : tensor<?x32xf32, #qc.dims<2 * rows>> loc("first")
  %4 = qc.mul_add %3, %half, %half
      : tensor<?x32xf32, #qc.dims<2 * rows>>, tensor<f32>, tensor<f32> -> tensor<?x32xf32, #qc.dims<2 * rows>> loc("first")
  %5 = qc.softmax %4 : tensor<?x32xf32, #qc.dims<2 * rows>> loc("second")
  %6 = qc.mul_add %5, %half, %third
      : tensor<?x32xf32, #qc.dims<2 * rows>>, tensor<f32>, tensor<f32> -> tensor<?x32xf32, #qc.dims<2 * rows>> loc("second")
  %7 = qc.reshape %6 : tensor<?x32xf32, #qc.dims<2 * rows>> -> tensor<?x64xf32, #qc.dims<rows>>
  %8 = qc.softmax %7 : tensor<?x64xf32, #qc.dims<rows>>
  return %8 : tensor<?x64xf32, #qc.dims<rows>>
}

// -----

// CHECK-LABEL: "offsets"
// CHECK:         plan.kernel @[[COPY:[a-z_0-9]+]]
// CHECK-NOT:     plan.kernel
// CHECK:         plan.dispatch @[[COPY]] {{.+}}<output>){{$}}
// CHECK-NEXT:    plan.dispatch @[[COPY]] {{.+}} offsets <0, 128>
func.func @main(%a: tensor<8x32xf32> {qc.name = "offsets"}, %b: tensor<8x32xf32>) -> tensor<8x64xf32> {
  %y = qc.concat %a, %b axis 1 : tensor<8x32xf32>, tensor<8x32xf32> -> tensor<8x64xf32>
  return %y : tensor<8x64xf32>
}

// -----

// CHECK-LABEL: "ids"
// CHECK:         plan.look_up {{.+}} stride <4> :
// CHECK:         plan.dispatch {{.+}} fails "qc.gather: an index from input 'ids' is outside
func.func @main(%ids: tensor<2xi64> {qc.name = "ids"}, %table: tensor<9x4xf32>) -> tensor<2x4xf32> {
  %positive = qc.abs %ids : tensor<2xi64>
  %y = qc.gather %table, %positive axis 0 : tensor<9x4xf32>, tensor<2xi64> -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}
