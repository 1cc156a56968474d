// Rounds weights to integers, so that the error of the layer's results is least.

#ifndef QUANTC_LIB_QUANTIZER_CODES_H
#define QUANTC_LIB_QUANTIZER_CODES_H

#include "InputStatistics.h"

namespace mlir::qc::quantizer {

/// The values that the weights of a layer may take: a code times the scale of its block.
struct Codebook {
  float lowest, highest;
  int64_t blockSize;
  /// For each block of each row in turn. None is zero.
  std::vector<float> scales = {};
  /// If set, two neighbours that start at a multiple of this add up to at most 128 in magnitude.
  std::optional<int64_t> pairStride = {};
};

/// The nearest whole number within the bounds, which are whole and small. Unlike `std::rint`, this
/// becomes vector code on any processor.
inline float roundWithin(float x, float lowest, float highest) {
  constexpr float kNoFractionLeft = 1.5F * (1 << 23);
  return (std::min(std::max(lowest, x), highest) + kNoFractionLeft) - kNoFractionLeft;
}

/// An `i8` code for each of `weights`, which has a row for each result. Without `statistics`, it
/// is the nearest. With them, later weights make up for the errors of earlier ones, as far as
/// `damping` allows; see Gram::factor.
Tensor chooseCodes(const Tensor &weights, const Codebook &codebook,
                   const InputStatistics *statistics, double damping);

} // namespace mlir::qc::quantizer

#endif
