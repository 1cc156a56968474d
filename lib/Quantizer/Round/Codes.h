// Rounds weights to integers, so that the error of the layer's results is least.

#ifndef QUANTC_LIB_QUANTIZER_ROUND_CODES_H
#define QUANTC_LIB_QUANTIZER_ROUND_CODES_H

#include "Calibrate/InputStatistics.h"

namespace mlir::qc::quantizer {

/// The values that the weights of a layer may take: a code times the scale of its block.
struct WeightGrid {
  float lowest, highest;
  int64_t blockSize;
  /// For each block of each row in turn. None is zero.
  std::vector<float> scales = {};
  /// If set, two neighbours that start at a multiple of this add up to at most 128 in magnitude.
  std::optional<int64_t> pairStride = {};
};

/// Returns an `i8` code for each of `weights`, which has a row for each result. Without
/// `statistics`, that is the nearest code. With them, later weights make up for the errors of
/// earlier ones, as in GPTQ, as far as `damping` allows; see Gram::factor.
Tensor chooseCodes(const Tensor &weights, const WeightGrid &grid, const InputStatistics *statistics,
                   double damping);

} // namespace mlir::qc::quantizer

#endif
