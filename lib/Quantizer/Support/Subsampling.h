// Chooses which samples a stage runs, and how many.

#ifndef QUANTC_LIB_QUANTIZER_SUPPORT_SUBSAMPLING_H
#define QUANTC_LIB_QUANTIZER_SUPPORT_SUBSAMPLING_H

#include "quantc/Quantizer/ModelRunner.h"

namespace mlir::qc::quantizer {

/// The indices of the samples, by their use.
struct SampleSplit {
  SmallVector<size_t> calibration, heldOut;
  /// Outliers. They set no range, but the model is checked on them too.
  SmallVector<size_t> leftOut = {};
};

/// At most `count` of the samples, spread evenly.
SmallVector<size_t> takeEvenly(ArrayRef<size_t> samples, size_t count);
/// Returns how many runs of `work` multiply-adds fit `budget`, within the bounds. The effort never
/// depends on a clock, since the same samples must give the same model.
size_t countRunsInBudget(double budget, double work, size_t least, size_t most);

} // namespace mlir::qc::quantizer

#endif
