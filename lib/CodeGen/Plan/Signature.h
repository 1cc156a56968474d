// What callers see of a model.

#ifndef QUANTC_LIB_CODEGEN_PLAN_SIGNATURE_H
#define QUANTC_LIB_CODEGEN_PLAN_SIGNATURE_H

#include "quantc/Dialect/Model.h"

namespace mlir::qc::codegen {

/// Adds the `plan.signature` of a function that has been through qc-state-requirements.
void buildSignature(OpBuilder &builder, func::FuncOp function);

} // namespace mlir::qc::codegen

#endif
