// Tells whether the samples differ enough from each other to calibrate a model.

#ifndef QUANTC_LIB_QUANTIZER_CALIBRATE_DIVERSITY_H
#define QUANTC_LIB_QUANTIZER_CALIBRATE_DIVERSITY_H

#include "quantc/Quantizer/Quantizer.h"

namespace mlir::qc::quantizer {

struct SampleDiversity {
  /// Whether there are enough distinct inputs to fix a range, and to check it.
  bool isEnoughForRanges() const;

  /// The samples that are constant, and the others with each duplicate removed.
  SmallVector<size_t> constant, distinct;
  /// The number of distinct inputs, where each row of a batch is one. Counting stops at enough.
  size_t distinctInputs = 0;
};
FailureOr<SampleDiversity> measureDiversity(ModelRunner &runner);
/// Reports an error if the samples cannot calibrate anything, and warns if they are poor.
LogicalResult checkDiversity(const SampleDiversity &diversity, const QuantizerOptions &options,
                             Location loc, const ModelRunner &runner);

} // namespace mlir::qc::quantizer

#endif
