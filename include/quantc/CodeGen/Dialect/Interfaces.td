#ifndef QUANTC_CODEGEN_DIALECT_INTERFACES_TD
#define QUANTC_CODEGEN_DIALECT_INTERFACES_TD

include "mlir/IR/OpBase.td"

def Plan_AnchorOpInterface : OpInterface<"AnchorOpInterface"> {
  let cppNamespace = "::mlir::qc::plan";
  let description = [{
    An op that needs more than one point of its nest, and so decides how the nest's loops are
    ordered. A nest has at most one. If it has a result, pointwise ops can follow it.
  }];
  let methods = [
    InterfaceMethod<"What a profile calls the kernel.", "::llvm::StringRef", "getKindName">,
    InterfaceMethod<"Whether each row of the nest, along its last axis, is computed on its own.",
                    "bool", "worksByRows">,
  ];
}

#endif
