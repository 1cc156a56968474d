// The passes that emit a plan's kernels.

#ifndef QUANTC_CODEGEN_EMIT_PASSES_H
#define QUANTC_CODEGEN_EMIT_PASSES_H

#include "mlir/Pass/Pass.h"
#include "quantc/CodeGen/Dialect/Ops.h"

namespace mlir::qc {

#define GEN_PASS_DECL
#include "quantc/CodeGen/Emit/Passes.h.inc"

} // namespace mlir::qc

#endif
