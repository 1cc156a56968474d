// Chooses the kind of kernel for a nest.

#ifndef QUANTC_LIB_CODEGEN_EMIT_EMITNEST_H
#define QUANTC_LIB_CODEGEN_EMIT_EMITNEST_H

#include "NestEmitter.h"

namespace mlir::qc::codegen {

/// The kernel's list of arguments holds `buffers`.
FailureOr<EmittedKernel> emitNest(FunctionLibrary &library, const Target &target, plan::NestOp nest,
                                  ValueRange buffers);

} // namespace mlir::qc::codegen

#endif
