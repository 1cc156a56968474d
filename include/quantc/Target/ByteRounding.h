// Rounds floats to bytes with instructions that clamp as they narrow.

#ifndef QUANTC_TARGET_BYTEROUNDING_H
#define QUANTC_TARGET_BYTEROUNDING_H

#include "quantc/Emitter/Emitter.h"
#include "quantc/Target/Target.h"

namespace mlir::qc {

/// Whether roundToBytes can take the emitter's present number of lanes, and saves instructions.
bool canRoundToBytes(Emitter &e, const Machine &machine);

/// Rounds half to even, adds the scalar `zeroPoint`, and clamps to `element`, a type of 8 bits.
/// NaN gives its lowest value.
Value roundToBytes(Emitter &e, const Machine &machine, Value floats, Value zeroPoint, Type element);

} // namespace mlir::qc

#endif
