// RUN: quant-opt %s --qc-state-requirements --canonicalize | FileCheck %s

// Nothing uses the slice, but the interpreter would refuse a short input, and so must compiled code.
// CHECK-LABEL: func @outlives_its_op(
// CHECK-NEXT:    qc.require <n - 4>, "cannot take [4] from [n]"
// CHECK-NEXT:    return
func.func @outlives_its_op(%x: tensor<?xf32, #qc.dims<n>>) -> tensor<?xf32, #qc.dims<n>> {
  %unused = qc.slice %x axis 0 from <0> step 1 : tensor<?xf32, #qc.dims<n>> -> tensor<4xf32>
  return %x : tensor<?xf32, #qc.dims<n>>
}
