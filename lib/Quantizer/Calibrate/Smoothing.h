// Evens out the ranges of an activation's channels, and scales the weights that read them to make
// up for it, as SmoothQuant does.

#ifndef QUANTC_LIB_QUANTIZER_CALIBRATE_SMOOTHING_H
#define QUANTC_LIB_QUANTIZER_CALIBRATE_SMOOTHING_H

#include "Calibrate/Statistics.h"

namespace mlir::qc::quantizer {

struct Activation;
struct Layer;

/// Maps `x` in channel `c` to `x * factors[c] + offsets[c]`.
struct Smoothing {
  bool isIdentity() const { return factors.empty(); }
  float apply(float x, int64_t channel) const {
    return isIdentity() ? x : x * factors[channel] + offsets[channel];
  }

  /// Returns the range of the smoothed values, widened to include zero.
  std::pair<float, float> findRange(ArrayRef<Moments> channels) const;

  std::vector<float> factors, offsets;
};

/// Sets the smoothing with the least estimated error in the results of the activation's consumers.
/// Also sets `isPerToken` if unseen inputs would still exceed any fixed range.
void chooseSmoothing(Activation &activation, bool mayCenter);

/// Returns rows of the layer's weights, each weight divided by the smoothing factor of its input
/// channel.
Tensor getSmoothedWeights(const Layer &layer, int64_t firstRow, int64_t rows);

} // namespace mlir::qc::quantizer

#endif
