// Multiplying floats, by fused multiply-adds.

#ifndef QUANTC_LIB_TARGET_MICROKERNELS_FLOATDOT_H
#define QUANTC_LIB_TARGET_MICROKERNELS_FLOATDOT_H

#include "quantc/Target/Multiplier.h"

namespace mlir::qc {

std::shared_ptr<const Multiplier> makeFloatDot(int64_t lanes, std::vector<Tile> tiles);

} // namespace mlir::qc

#endif
