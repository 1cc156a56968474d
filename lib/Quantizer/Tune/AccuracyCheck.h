// Checks the model's error against limits that always apply, and keeps layers in float to meet
// them.

#ifndef QUANTC_LIB_QUANTIZER_TUNE_ACCURACYCHECK_H
#define QUANTC_LIB_QUANTIZER_TUNE_ACCURACYCHECK_H

#include "Tune/Evaluator.h"

namespace mlir::qc::quantizer {

/// The error in a measurement that is largest relative to its limit.
struct WorstError {
  bool exceedsLimit() const { return ratioToLimit > 1; }

  /// The distance from float, as a multiple of what is allowed.
  double ratioToLimit = 0;
  double distance = 0;
  unsigned output = 0;
  /// Set if it is the distance of one sample.
  std::optional<size_t> sample = {};
};
WorstError findWorstError(const Evaluator &evaluator, const QuantizerOptions &options);

/// If an error exceeds its limit, leaves layers in float until all are well within theirs. Fails if
/// that takes every layer. The evaluator's measurement must be up to date, and stays so.
LogicalResult enforceAccuracyLimits(Evaluator &evaluator, const QuantizerOptions &options);

} // namespace mlir::qc::quantizer

#endif
