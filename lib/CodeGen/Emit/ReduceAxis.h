// Combining the vectors of one axis, in the order of operations that docs/numerics.md gives.

#ifndef QUANTC_LIB_CODEGEN_EMIT_REDUCEAXIS_H
#define QUANTC_LIB_CODEGEN_EMIT_REDUCEAXIS_H

#include "NestEmitter.h"

namespace mlir::qc::codegen {

/// Gives the vector that starts at a position of the axis.
using NextVector = function_ref<Value(const Index &, Value mask)>;

/// Reduces the vectors of one axis to a scalar.
Value reduceAxis(NestEmitter &e, const Dim &length, Value initial,
                 function_ref<Value(Value, Value)> combine, bool inAnyOrder, NextVector next);
Value reduceAxis(NestEmitter &e, const Dim &length, Combiner combiner, Type element,
                 NextVector next);

} // namespace mlir::qc::codegen

#endif
