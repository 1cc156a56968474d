// Rounds weights to blocks of 4 bits, each with a scale of its own.

#ifndef QUANTC_LIB_QUANTIZER_ROUND_INT4WEIGHTS_H
#define QUANTC_LIB_QUANTIZER_ROUND_INT4WEIGHTS_H

#include "QuantConfig.h"

namespace mlir::qc::quantizer {

/// Rounds the weights of each quantized layer, and frees its statistics.
LogicalResult roundToInt4(QuantConfig &config, ModelRunner &runner);

} // namespace mlir::qc::quantizer

#endif
