// The passes that prepare qc ops for a target.

#ifndef QUANTC_CODEGEN_LEGALIZE_PASSES_H
#define QUANTC_CODEGEN_LEGALIZE_PASSES_H

#include "mlir/Pass/Pass.h"
#include "quantc/Dialect/Model.h"

namespace mlir::qc {

#define GEN_PASS_DECL
#include "quantc/CodeGen/Legalize/Passes.h.inc"

} // namespace mlir::qc

#endif
