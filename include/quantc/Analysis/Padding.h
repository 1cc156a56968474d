// The proof behind `--padded-by`: that a row of a padded batch can be computed alone, and shorter.

#ifndef QUANTC_ANALYSIS_PADDING_H
#define QUANTC_ANALYSIS_PADDING_H

#include "quantc/Dialect/Model.h"

namespace mlir::qc {

/// Proves that each output has the same values at the real positions of a row, whether the row is
/// part of a padded batch or is computed alone and cut short. Returns how many padded positions the
/// cut must keep, as for a convolution that reads its neighbours. Otherwise reports the cause.
///
/// `mask` is `[batch, length]`, and each of its rows is some ones and then zeros. The proof leaves
/// out the range of a dynamic quantization, which a row has to itself. It assumes that activations
/// are finite, and small beside a mask's offset.
FailureOr<int64_t> findNeededPadding(func::FuncOp function, BlockArgument mask,
                                     function_ref<InFlightDiagnostic()> emitError);

} // namespace mlir::qc

#endif
