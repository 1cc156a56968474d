// Exact products on an instruction that adds pairs in 16 bits, with saturation.

#ifndef QUANTC_LIB_CODEGEN_BAND_H
#define QUANTC_LIB_CODEGEN_BAND_H

#include "TileFunction.h"

namespace mlir::qc::codegen {

/// Clamps a tile's rows to a band of kBandWidth values, on which no weights saturate, and counts
/// them from its start. What the clamp cut off is rare in real activations: it is multiplied here,
/// one step at a time, into the sums that the tile then adds to. Returns the tile's new operands.
TileOperands confineToBand(KernelEmitter &e, const Index &height, const TileOperands &operands);

} // namespace mlir::qc::codegen

#endif
