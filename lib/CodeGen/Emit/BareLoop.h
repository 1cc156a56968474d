// Measures a microkernel's peak rate, which a profile compares each product with.

#ifndef QUANTC_LIB_CODEGEN_EMIT_BARELOOP_H
#define QUANTC_LIB_CODEGEN_EMIT_BARELOOP_H

#include "quantc/Target/Multiplier.h"

namespace mlir::qc::codegen {

/// Emits a kernel that repeats the best microkernel on data in the first-level cache, and adds its
/// `plan.bare_loop`. Its one task needs no sizes, arguments or scratch.
void emitBareLoop(ImplicitLocOpBuilder &builder, FunctionLibrary &library,
                  const Multiplier &multiplier);

} // namespace mlir::qc::codegen

#endif
