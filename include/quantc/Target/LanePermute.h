// Picking the lanes of a vector by numbers that only the run knows.

#ifndef QUANTC_TARGET_LANEPERMUTE_H
#define QUANTC_TARGET_LANEPERMUTE_H

#include "quantc/Emitter/Emitter.h"
#include "quantc/Target/Target.h"

namespace mlir::qc {

/// Whether one instruction permutes kLanes elements of this type.
bool canPermuteLanes(const Machine &machine, Type element);

/// Lane `i` of the result is lane `numbers[i]` of `vector`. Both have kLanes lanes, and the numbers
/// are of i64 and below kLanes.
Value permuteLanes(Emitter &e, const Machine &machine, Value vector, Value numbers);

} // namespace mlir::qc

#endif
