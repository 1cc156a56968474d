// Finds the layers that must stay in float for a limit on the error to hold.

#ifndef QUANTC_LIB_QUANTIZER_TUNE_ERRORLIMIT_H
#define QUANTC_LIB_QUANTIZER_TUNE_ERRORLIMIT_H

#include "Tune/Evaluator.h"

namespace mlir::qc::quantizer {

/// The number of samples on which layers are ranked when a limit is exceeded.
inline constexpr size_t kRankingSamples = 4;

/// Ranks the layers by sensitivity, and finds by bisection how many must stay wider for
/// `isAccurate` to hold. They take int16 if that is near enough, and else float. Leaves the
/// evaluator with a measurement of the result.
LogicalResult keepWorstInFloat(Evaluator &evaluator, ArrayRef<size_t> rankingSamples,
                               function_ref<double(const Trial &)> getSensitivity,
                               function_ref<bool()> isAccurate, StringRef reason);

/// Leaves the most sensitive layers in float, until the held-out samples are within `maxError`. The
/// evaluator's measurement must be up to date, and stays so.
LogicalResult limitError(Evaluator &evaluator, double maxError);

} // namespace mlir::qc::quantizer

#endif
