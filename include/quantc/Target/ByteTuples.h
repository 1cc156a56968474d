// Interleaves vectors of bytes into the operand of a dot instruction.

#ifndef QUANTC_TARGET_BYTETUPLES_H
#define QUANTC_TARGET_BYTETUPLES_H

#include "quantc/Emitter/Emitter.h"
#include "quantc/Target/Target.h"

namespace mlir::qc {

/// Takes up to four vectors of bytes, and returns up to four registers of tuples. Tuple `i` has
/// byte `i` of each vector, and is filled up to four bytes with any values.
Emitter::Values joinIntoTuples(Emitter &e, const Target &target, ArrayRef<Value> vectors);

} // namespace mlir::qc

#endif
