// What a stage cannot handle is a diagnostic that names the op.

// RUN: split-file %s %t
// RUN: quant-opt %t/no_target.mlir --qc-legalize-products --verify-diagnostics
// RUN: quant-opt %t/unfused.mlir --qc-build-plan --verify-diagnostics
// RUN: quant-opt %t/convolution.mlir --qc-fuse-kernels --qc-build-plan --verify-diagnostics
// RUN: quant-opt %t/saturating.mlir --qc-fuse-kernels --qc-plan --verify-diagnostics
// RUN: quant-opt %t/signed.mlir --qc-fuse-kernels --qc-plan --verify-diagnostics
// RUN: quant-opt %t/unknown.mlir --plan-outline-kernels --plan-emit-kernels --verify-diagnostics
// RUN: quant-opt %t/not_outlined.mlir --plan-emit-kernels --verify-diagnostics

//--- no_target.mlir
// expected-error @below {{has no 'qc.target'; run qc-assign-targets}}
func.func @main() {
  return
}

//--- unfused.mlir
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> attributes {qc.target = "x86-avx2"} {
  // expected-error @below {{'qc.exp' op cannot be planned outside a kernel}}
  %y = qc.exp %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

//--- convolution.mlir
func.func @main(%x: tensor<1x3x4xf32>) -> tensor<1x1x1xf32> attributes {qc.target = "x86-avx2"} {
  // expected-error @below {{'qc.conv' op has no kernel}}
  %y = qc.conv %x, %x steps [1] dilations [1] : tensor<1x3x4xf32>, tensor<1x3x4xf32> -> tensor<1x1x1xf32>
  return %y : tensor<1x1x1xf32>
}

//--- saturating.mlir
func.func @main(%x: tensor<8x2xui8>) -> tensor<8x1xi32> attributes {qc.target = "x86-avx2"} {
  %w = qc.constant dense<[[100, 29]]> : tensor<1x2xi8>
  // expected-error @below {{could saturate, but has no zero point}}
  %y = qc.dense %x, %w : tensor<8x2xui8>, tensor<1x2xi8> -> tensor<8x1xi32>
  return %y : tensor<8x1xi32>
}

//--- signed.mlir
func.func @main(%x: tensor<8x8xi8>) -> tensor<8x8xi32> attributes {qc.target = "x86-avx512vnni"} {
  // expected-error @below {{has types that its target cannot multiply}}
  %y = qc.dense %x, %x : tensor<8x8xi8>, tensor<8x8xi8> -> tensor<8x8xi32>
  return %y : tensor<8x8xi32>
}

//--- unknown.mlir
plan.signature {
  plan.output_port "y" as tensor<4xf32>
}
plan.variant attributes {qc.target = "x86-avx2"} {
  %y = plan.output 0
  plan.nest <4> {
    %to = plan.view %y offset <0> strides <1> : <output> -> <f32>
    %one = qc.constant dense<1.0> : tensor<f32>
    // expected-error @below {{'qc.reshape' op cannot be computed on vectors}}
    %0 = qc.reshape %one : tensor<f32> -> tensor<f32>
    plan.store %0, %to : <f32>
  }
}

//--- not_outlined.mlir
plan.signature {
  plan.output_port "y" as tensor<4xf32>
}
plan.variant attributes {qc.target = "x86-avx2"} {
  %y = plan.output 0
  // expected-error @below {{is not in a kernel; run plan-outline-kernels}}
  plan.nest <4> {
    %to = plan.view %y offset <0> strides <1> : <output> -> <f32>
  }
}
