// Multiplying exactly with vpmaddubsw, which adds each pair of products in a word of 16 bits and
// saturates. Saturation.h tells which weights are safe, and Band.h, Repair.h and SignFlip.h deal
// with the others.

#ifndef QUANTC_LIB_TARGET_X86_VPMADDUBSW_VPMADDUBSWDOT_H
#define QUANTC_LIB_TARGET_X86_VPMADDUBSW_VPMADDUBSWDOT_H

#include "quantc/Target/Multiplier.h"

namespace mlir::qc {

/// The two halves of a multiply-add.
struct WordInstructions {
  /// Multiplies unsigned bytes by signed ones, and adds neighbours into words.
  Value (*multiply)(ImplicitLocOpBuilder &builder, Value lhs, Value rhs);
  /// Adds each pair of words to a lane of `sums`.
  Value (*widen)(ImplicitLocOpBuilder &builder, Value sums, Value words);
};

std::shared_ptr<const Multiplier> makeVpmaddubswDot(int64_t lanes, std::vector<Tile> tiles,
                                                    WordInstructions instructions);

} // namespace mlir::qc

#endif
