// Rounds weights to int8, with a symmetric scale for each row.

#ifndef QUANTC_LIB_QUANTIZER_ROUND_INT8WEIGHTS_H
#define QUANTC_LIB_QUANTIZER_ROUND_INT8WEIGHTS_H

#include "QuantConfig.h"

namespace mlir::qc::quantizer {

/// Rounds the weights of each quantized layer, and frees its statistics.
LogicalResult roundToInt8(QuantConfig &config, ModelRunner &runner);

} // namespace mlir::qc::quantizer

#endif
