// Comparing and combining two vectors of any element type.

#ifndef QUANTC_LIB_CODEGEN_EMIT_COMBINERS_H
#define QUANTC_LIB_CODEGEN_EMIT_COMBINERS_H

#include "quantc/Dialect/Ops.h"
#include "quantc/Emitter/Emitter.h"

namespace mlir::qc::codegen {

/// These take the tensor's element type, which has the signedness that vectors lack.
Value emitCompare(Emitter &e, Predicate predicate, Type element, Value a, Value b);
Value emitCombine(Emitter &e, Combiner combiner, Type element, Value a, Value b);
Value emitNeutral(Emitter &e, Combiner combiner, Type element);

} // namespace mlir::qc::codegen

#endif
