// Calls the stages of a chain in turn, for each row block or line.

#ifndef QUANTC_LIB_CODEGEN_EMIT_CHAINKERNEL_H
#define QUANTC_LIB_CODEGEN_EMIT_CHAINKERNEL_H

#include "NestEmitter.h"

namespace mlir::qc::codegen {

/// The kernel's list of arguments holds `buffers`.
FailureOr<EmittedKernel> emitChain(FunctionLibrary &library, const Target &target,
                                   plan::ChainOp chain, ValueRange buffers);
FailureOr<EmittedKernel> emitChain(FunctionLibrary &library, const Target &target,
                                   plan::LineChainOp chain, ValueRange buffers);

} // namespace mlir::qc::codegen

#endif
