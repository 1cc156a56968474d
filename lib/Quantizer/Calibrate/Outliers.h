// Finds the samples whose values lie so far beyond the others' that they would spoil the ranges.

#ifndef QUANTC_LIB_QUANTIZER_CALIBRATE_OUTLIERS_H
#define QUANTC_LIB_QUANTIZER_CALIBRATE_OUTLIERS_H

#include "QuantConfig.h"

namespace mlir::qc::quantizer {

struct OutlierReport {
  SmallVector<size_t> kept;
  /// Mild outliers, which are probably valid inputs.
  SmallVector<size_t> unusual = {};
  /// Extreme outliers, which may be mistakes. Samples that are not finite are dropped altogether.
  SmallVector<size_t> extreme = {};
  /// Whether some inputs are so much smaller than others that their errors would go unnoticed.
  bool mixesMagnitudes = false;
};
/// Sorts the samples into those to calibrate on and the outliers. Warns of each extreme one.
FailureOr<OutlierReport> findOutliers(const QuantConfig &config, ArrayRef<size_t> samples,
                                      ModelRunner &runner);

} // namespace mlir::qc::quantizer

#endif
