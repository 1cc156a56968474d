// RUN: quant-opt %s --qc-check-subnormals --verify-diagnostics | FileCheck %s --check-prefix=KEPT
// RUN: quant-opt %s --qc-check-subnormals=zero | FileCheck %s --check-prefix=ZEROED

// KEPT:   dense<{{\[\[}}9.99{{.+}}e-41, 1.0{{.+}}, -9.99{{.+}}e-41]]>
// ZEROED: dense<{{\[\[}}0.0{{.+}}, 1.0{{.+}}, 0.000000e+00]]>
func.func @weights(%x: tensor<4x3xf32>) -> tensor<4x1xf32> {
  %w = qc.constant dense<[[1.0e-40, 1.0, -1.0e-40]]> : tensor<1x3xf32>
  // expected-warning @below {{2 weights of this and other layers are subnormal}}
  %y = qc.dense %x, %w : tensor<4x3xf32>, tensor<1x3xf32> -> tensor<4x1xf32>
  return %y : tensor<4x1xf32>
}

// ZEROED-LABEL: func @lone_bound(
// ZEROED-NEXT:    dense<9.99{{.+}}e-41>
func.func @lone_bound(%x: tensor<4xf32>) -> tensor<4xf32> {
  %least = qc.constant dense<1.0e-40> : tensor<f32>
  %y = qc.max %x, %least : tensor<4xf32>, tensor<f32> -> tensor<4xf32>
  return %y : tensor<4xf32>
}
