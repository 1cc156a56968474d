// Finds the layers of a model, and those that must stay in float whatever the data.

#ifndef QUANTC_LIB_QUANTIZER_LAYERS_H
#define QUANTC_LIB_QUANTIZER_LAYERS_H

#include "QuantConfig.h"

namespace mlir::qc::quantizer {

/// Finds the layers, and gives an activation to each operand of those that may be quantized.
LogicalResult findLayers(QuantConfig &config, const QuantizerOptions &options);

} // namespace mlir::qc::quantizer

#endif
