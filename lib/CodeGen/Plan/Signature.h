// What callers see of a model.

#ifndef QUANTC_LIB_CODEGEN_PLAN_SIGNATURE_H
#define QUANTC_LIB_CODEGEN_PLAN_SIGNATURE_H

#include "quantc/Dialect/Model.h"

namespace mlir::qc::codegen {

/// Whether the signature holds the requirement, so that a run checks it before its first kernel.
bool isCheckedAtStart(RequireOp op, const llvm::StringSet<> &lateSymbols);

/// Adds the `plan.signature` of a function that has been through qc-state-requirements.
void buildSignature(OpBuilder &builder, func::FuncOp function);

} // namespace mlir::qc::codegen

#endif
