// Looking up codes of 4 bits in a constant table of 16 entries, by shuffles.

#ifndef QUANTC_LIB_TARGET_MICROKERNELS_CODETABLES_H
#define QUANTC_LIB_TARGET_MICROKERNELS_CODETABLES_H

#include "quantc/Emitter/Emitter.h"

namespace mlir::qc {

/// `codes` is a vector of bytes below 16.
Value lookUpCodes(Emitter &e, ArrayRef<int8_t> table, Value codes);

/// `codes` is a vector of `i32`, of which only the low 4 bits count.
Value lookUpCodes(Emitter &e, ArrayRef<float> table, Value codes);

} // namespace mlir::qc

#endif
