// RUN: quant-opt %s --qc-recognize-functions | FileCheck %s

!t = tensor<2x4xf32>
!row = tensor<2x1xf32>
!s = tensor<f32>

// CHECK-LABEL: func @gelu_and_a_lookalike(
// CHECK-SAME:    %[[X:[^:]+]]:
// CHECK:         %[[GELU:.+]] = qc.gelu %[[X]]
// CHECK-NOT:     qc.gelu
// CHECK:         return %[[GELU]]
func.func @gelu_and_a_lookalike(%x: !t, %other: !t) -> (!t, !t) {
  %root2 = qc.constant dense<1.41421354> : !s
  %one = qc.constant dense<1.0> : !s
  %half = qc.constant dense<0.5> : !s
  %a = qc.div %x, %root2 : !t, !s -> !t
  %b = qc.erf %a : !t
  %cdf = qc.add %b, %one : !t, !s -> !t
  %c = qc.mul %x, %cdf : !t, !t -> !t
  %gelu = qc.mul %c, %half : !t, !s -> !t
  %d = qc.mul %other, %cdf : !t, !t -> !t
  %gated = qc.mul %d, %half : !t, !s -> !t
  return %gelu, %gated : !t, !t
}

// CHECK-LABEL: func @layer_norm_and_an_unbiased_one(
// CHECK-SAME:    %[[X:[^:]+]]:
// CHECK:         %[[NORM:.+]] = qc.layer_norm %[[X]] epsilon 2.500000e-01
// CHECK-NOT:     qc.layer_norm
// CHECK:         return %[[NORM]]
func.func @layer_norm_and_an_unbiased_one(%x: !t) -> (!t, !t) {
  %four = qc.constant dense<4.0> : !s
  %three = qc.constant dense<3.0> : !s
  %epsilon = qc.constant dense<0.25> : !s
  %sum = qc.sum %x axis 1 : !t -> !row
  %mean = qc.div %sum, %four : !row, !s -> !row
  %d = qc.sub %x, %mean : !t, !row -> !t
  %squares = qc.mul %d, %d : !t, !t -> !t
  %total = qc.sum %squares axis 1 : !t -> !row
  %v4 = qc.div %total, %four : !row, !s -> !row
  %e4 = qc.add %v4, %epsilon : !row, !s -> !row
  %r4 = qc.sqrt %e4 : !row
  %norm = qc.div %d, %r4 : !t, !row -> !t
  %v3 = qc.div %total, %three : !row, !s -> !row
  %e3 = qc.add %v3, %epsilon : !row, !s -> !row
  %r3 = qc.sqrt %e3 : !row
  %unbiased = qc.div %d, %r3 : !t, !row -> !t
  return %norm, %unbiased : !t, !t
}
