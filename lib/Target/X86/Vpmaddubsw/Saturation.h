// What constant weights prove about sums in 16 bits. An iteration gives each column two words: the
// sum of its first two products, and that of its last two.

#ifndef QUANTC_LIB_TARGET_X86_VPMADDUBSW_SATURATION_H
#define QUANTC_LIB_TARGET_X86_VPMADDUBSW_SATURATION_H

#include "quantc/Target/Panels.h"

namespace mlir::qc {

/// Whether a word with these weights could leave 16 bits. For example 255 * (100 + 28) fits, and
/// 255 * (100 + 29) does not.
inline bool canWordSaturate(int first, int second) {
  return std::abs(first + second) * UINT8_MAX > INT16_MAX;
}

/// Whether any could. `weights` are bytes that are paired along `axis`, from its start.
bool canWordSaturate(const Tensor &weights, int64_t axis);

/// Finds the pairs of iterations whose words can be added in 16 bits, whatever the activations from
/// zero to `largest`. Such a pair is widened once, which saves one instruction in six.
///
/// Suppose that a word of two iterations has the weights (60, -20) and (50, -100). Its sum is
/// largest where only the positive ones meet an activation, 110 * largest, and lowest where only
/// the negative ones do, -120 * largest. With `largest` at 255 both fit. Two iterations can be
/// paired if that holds for every word of the strip.
///
/// A strip's iterations are taken in streaks: some pairs, and then a single iteration unless the
/// segment ends. The result has a byte for each strip and iteration, which is read only where a
/// streak starts, and counts its pairs. If iterations 4 and 5 of 9 cannot be paired:
///
///     iteration   0 1   2 3   4   5 6   7 8
///     taken as    pair  pair  1   pair  pair
///     result      2 .   . .   .   2 .   . .
///
/// Returns nothing if pairs are too rare to pay.
std::optional<Tensor> findIterationPairs(const Tensor &packed, const Panels &panels,
                                         bool spansSegments, int64_t largest);

} // namespace mlir::qc

#endif
