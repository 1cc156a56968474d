// Pointwise ops on vectors.

#ifndef QUANTC_LIB_CODEGEN_EMIT_POINTWISE_H
#define QUANTC_LIB_CODEGEN_EMIT_POINTWISE_H

#include "Casts.h"
#include "Combiners.h"
#include "VectorArithmetic.h"
#include "quantc/Target/Target.h"

namespace mlir::qc::codegen {

/// Computes a pointwise op of rank 0 from one vector for each operand. Null if it has no case.
Value emitPointwise(Emitter &e, const Machine &machine, Operation *op, ArrayRef<Value> operands);

/// If the op dequantizes what was just rounded, and the two zero points cancel, returns the op that
/// rounds.
Operation *findRoundTrip(Operation *op);
/// Computes a dequantize that findRoundTrip accepts, with no conversion to integers. `operands` are
/// those of `rounding`.
Value emitRoundTrip(Emitter &e, Operation *rounding, ArrayRef<Value> operands, Value scale);

} // namespace mlir::qc::codegen

#endif
