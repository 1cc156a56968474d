// Moving elements between the lanes of several vectors.

#ifndef QUANTC_EMITTER_SHUFFLES_H
#define QUANTC_EMITTER_SHUFFLES_H

#include "quantc/Emitter/Emitter.h"

namespace mlir::qc {

/// Returns `count` lanes: `first`, `first + step`, and so on.
Value takeLanes(Emitter &e, Value vector, int64_t first, int64_t count, int64_t step = 1);

/// Concatenates vectors of one type.
Value joinLanes(Emitter &e, ArrayRef<Value> vectors);

/// Applies `map` to each register of `width` lanes, and joins its results. A last register that
/// the vector does not fill has any values in its other lanes.
Value mapRegisters(Emitter &e, Value vector, int64_t width, function_ref<Value(Value)> map);

/// Takes one element from each vector in turn.
Value interleave(Emitter &e, ArrayRef<Value> vectors);

/// Takes `unit` lanes from each vector in turn, from one half of each `span` lanes. With a unit of
/// 1 and a span of 4, the lower halves give a0 b0 a1 b1, a4 b4 a5 b5.
Value zip(Emitter &e, Value a, Value b, int64_t unit, int64_t span, int64_t half);

/// The columns of a square matrix, given its rows. Their number is a power of two.
Emitter::Values transposeSquare(Emitter &e, Emitter::Values rows);

} // namespace mlir::qc

#endif
