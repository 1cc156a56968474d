// Chooses the activations' scales in three passes over the samples. They measure the range of each
// channel, the histograms of the smoothed values, and the mean error of rounding those.

#ifndef QUANTC_LIB_QUANTIZER_CALIBRATE_CALIBRATION_H
#define QUANTC_LIB_QUANTIZER_CALIBRATE_CALIBRATION_H

#include "QuantConfig.h"

namespace mlir::qc::quantizer {

/// Chooses each activation's smoothing and grid, and gathers each layer's input statistics. Min-max
/// ranges also cover `extraMinMaxSamples`.
LogicalResult calibrate(QuantConfig &config, const RangeRule &rule, ArrayRef<size_t> samples,
                        ArrayRef<size_t> extraMinMaxSamples, ModelRunner &runner);

/// Gathers each layer's statistics, which is all that weights in 4 bits need.
LogicalResult gatherStatistics(QuantConfig &config, ArrayRef<size_t> samples, ModelRunner &runner);

/// Gives each activation that no sample reached a scale for each token, or else keeps its consumers
/// in float. `areMeasured` says that samples will still check those layers.
void scaleUncalibratedPerToken(QuantConfig &config, bool areMeasured);

} // namespace mlir::qc::quantizer

#endif
