// The passes that make a plan, and refine it.

#ifndef QUANTC_CODEGEN_PLAN_PASSES_H
#define QUANTC_CODEGEN_PLAN_PASSES_H

#include "mlir/Pass/Pass.h"
#include "quantc/CodeGen/Dialect/Ops.h"

namespace mlir::qc {

#define GEN_PASS_DECL
#include "quantc/CodeGen/Plan/Passes.h.inc"

} // namespace mlir::qc

#endif
