// qc.cast on vectors.

#ifndef QUANTC_LIB_CODEGEN_EMIT_CASTS_H
#define QUANTC_LIB_CODEGEN_EMIT_CASTS_H

#include "quantc/Emitter/Emitter.h"

namespace mlir::qc::codegen {

/// Takes the tensors' element types, which have the signedness that vectors lack.
Value emitCast(Emitter &e, Value x, Type from, Type to, bool wrapping = false);

} // namespace mlir::qc::codegen

#endif
