// Rounds weights to blocks of 4 or 8 bits, each with a scale of its own.

#ifndef QUANTC_LIB_QUANTIZER_ROUND_WEIGHTBLOCKS_H
#define QUANTC_LIB_QUANTIZER_ROUND_WEIGHTBLOCKS_H

#include "QuantConfig.h"

namespace mlir::qc::quantizer {

/// Rounds the weights of each quantized layer, and frees its statistics. A layer that scores the
/// vocabulary may get more than `bits`.
LogicalResult roundToBlocks(QuantConfig &config, int64_t bits, ModelRunner &runner);

} // namespace mlir::qc::quantizer

#endif
