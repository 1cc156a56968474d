// Follows what a causal mask writes over the scores of later keys, up to the sum that ignores them.

#ifndef QUANTC_LIB_ANALYSIS_CAUSALITY_HIDDENSCORES_H
#define QUANTC_LIB_ANALYSIS_CAUSALITY_HIDDENSCORES_H

#include "quantc/Dialect/Ops.h"

namespace mlir::qc::causality {

/// The value of an element, or nothing if it is unknown.
using MaybeNumber = std::optional<double>;

/// Whether a score is so low that its exponential is zero.
bool isHidden(MaybeNumber score);

/// The result of a pointwise op on the elements `x`, if that is exactly zero or a hidden score. An
/// unknown element is taken to be finite, and small beside a mask's offset.
MaybeNumber foldMasked(Operation *op, ArrayRef<MaybeNumber> x);

} // namespace mlir::qc::causality

#endif
