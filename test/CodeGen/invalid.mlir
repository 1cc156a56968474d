// RUN: split-file %s %t
// RUN: not quantc compile %t/axis.mlir -o %t/model.so 2>&1 | FileCheck %s --check-prefix=AXIS
// RUN: not quantc compile %t/symbol.mlir -o %t/model.so 2>&1 | FileCheck %s --check-prefix=SYMBOL
// RUN: not quantc compile %t/quad.mlir -o %t/model.so 2>&1 | FileCheck %s --check-prefix=QUAD
// RUN: not quantc compile %t/two.mlir -o %t/model.so 2>&1 | FileCheck %s --check-prefix=TWO

//--- axis.mlir
func.func @main(%x: tensor<2x2xi32>, %b: tensor<2xi32>) -> tensor<2x2xi32> {
  // AXIS: axis.mlir:3:8: error: no channel axis of [2, 2] is set for parameters of shape [2]
  %y = qc.bias_add %x, %b : tensor<2x2xi32>, tensor<2xi32>
  return %y : tensor<2x2xi32>
}

//--- symbol.mlir
func.func @main() -> tensor<i64> {
  // SYMBOL: error: 'n' is not the size of any input
  %y = qc.sizes <n> : tensor<i64>
  return %y : tensor<i64>
}

//--- quad.mlir
// QUAD: error: type 'tensor<2xf128>' is not a qc tensor
func.func @main(%x: tensor<2xf128>) -> tensor<2xf128> {
  return %x : tensor<2xf128>
}

//--- two.mlir
// TWO: error: a model must be exactly one function
func.func private @first()
func.func private @second()
