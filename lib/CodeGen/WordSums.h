// What constant weights prove about sums in 16 bits. A step gives each column two words: the sums
// of its first two products and of its last two.

#ifndef QUANTC_LIB_CODEGEN_WORDSUMS_H
#define QUANTC_LIB_CODEGEN_WORDSUMS_H

#include "Panels.h"

namespace mlir::qc::codegen {

/// Whether one word could leave 16 bits. `weights` are bytes, summed along `axis` from the start of
/// each run of `runLength`.
bool canSaturate(const Tensor &weights, int64_t axis, int64_t runLength);

/// Finds the pairs of steps whose words can be added in 16 bits, whatever the activations from zero
/// to `largest`. A group's steps are taken in stretches: some pairs, and then a single step unless
/// a multiple of `runSteps` is reached. The result has a byte for each group and step: the pairs in
/// the stretch that starts there. It is empty if pairs are too rare to pay.
std::optional<Tensor> findStepPairs(const Tensor &packed, const Panels &panels, int64_t runSteps,
                                    int64_t largest);

} // namespace mlir::qc::codegen

#endif
