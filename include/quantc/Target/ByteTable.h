// Looks up a vector of bytes in a table of 256 bytes, by shuffles. A gather would be far slower.

#ifndef QUANTC_TARGET_BYTETABLE_H
#define QUANTC_TARGET_BYTETABLE_H

#include "quantc/Emitter/Emitter.h"
#include "quantc/Target/Target.h"

namespace mlir::qc {

/// `bytes` count as unsigned, and have the emitter's present number of lanes.
Value lookUpBytes(Emitter &e, const Machine &machine, Value table, Value bytes);

} // namespace mlir::qc

#endif
