// Equalizes a layer's input channels by its weights alone, for use when no sample shows their
// sizes.
//
// A channel with values in the thousands has weights in the thousandths, and a per-token scale
// would round the other channels to zero. So each channel is multiplied by its gain, the norm of
// its weights. The largest value of a token is then also the one that matters most to the results.

#ifndef QUANTC_LIB_QUANTIZER_CALIBRATE_EQUALIZATION_H
#define QUANTC_LIB_QUANTIZER_CALIBRATE_EQUALIZATION_H

#include "QuantConfig.h"

namespace mlir::qc::quantizer {

/// Sets the activation's smoothing, if its channels' gains are very uneven.
void equalizeByWeights(const QuantConfig &config, Activation &activation);

} // namespace mlir::qc::quantizer

#endif
