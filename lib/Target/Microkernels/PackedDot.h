// Multiplying by packed weights: codes of 2, 4 or 8 bits, with a scale for each block. The
// microkernel unpacks them in registers, so they stay small in memory, and all targets share them.

#ifndef QUANTC_LIB_TARGET_MICROKERNELS_PACKEDDOT_H
#define QUANTC_LIB_TARGET_MICROKERNELS_PACKEDDOT_H

#include "quantc/Target/Multiplier.h"
#include "quantc/Target/Target.h"

namespace mlir::qc {

/// How a target multiplies unsigned codes by signed bytes, four of each for a column.
struct PackedInstructions {
  /// Adds products to partial sums. If those have 16 bits, the first call gets null for them.
  DotInstruction accumulate;
  /// Adds partial sums of 16 bits to sums of 32. Null if the partial sums have 32 bits themselves.
  Value (*widen)(ImplicitLocOpBuilder &builder, Value sums, Value words) = nullptr;
  /// Whether `accumulate` is exact for codes of 8 bits. If not, it gets each half separately.
  bool takesWholeBytes = false;
};

/// `lanes` is the number of columns in one register.
std::shared_ptr<const Multiplier> makePackedDot(int64_t lanes, Tile tile,
                                                PackedInstructions instructions);

} // namespace mlir::qc

#endif
