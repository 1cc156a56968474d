// Interleaves vectors of bytes into the operand of a dot instruction.

#ifndef QUANTC_TARGET_BYTETUPLES_H
#define QUANTC_TARGET_BYTETUPLES_H

#include "quantc/Emitter/Emitter.h"
#include "quantc/Target/Target.h"

namespace mlir::qc {

/// Takes up to four vectors of bytes. Tuple `i` of the result has byte `i` of each, and then zeros
/// up to four bytes.
Value joinIntoTuples(Emitter &e, const Machine &machine, ArrayRef<Value> vectors);

} // namespace mlir::qc

#endif
