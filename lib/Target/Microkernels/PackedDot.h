// Multiplying by packed weights: codes of 2 to 8 bits, with a scale for each block. Kernels unpack
// them as they go, so they stay small in memory, and all targets share them.

#ifndef QUANTC_LIB_TARGET_MICROKERNELS_PACKEDDOT_H
#define QUANTC_LIB_TARGET_MICROKERNELS_PACKEDDOT_H

#include "quantc/Target/Multiplier.h"
#include "quantc/Target/Target.h"

namespace mlir::qc {

/// The form in which an instruction multiplies codes of 8 bits exactly. If there is none, it gets
/// each half separately.
enum class WholeBytes : uint8_t { None, Unsigned, Signed };

/// How a target multiplies unsigned codes by signed bytes, four of each for a column.
struct PackedInstructions {
  /// Adds products to partial sums. If those have 16 bits, the first call gets null for them.
  DotInstruction accumulate;
  /// Adds partial sums of 16 bits to sums of 32. Null if the partial sums have 32 bits themselves.
  Value (*widen)(ImplicitLocOpBuilder &builder, Value sums, Value words) = nullptr;
  WholeBytes wholeBytes = WholeBytes::None;
  /// The tuples of a row that one load brings, if the instruction can take any one of them.
  int64_t tuplesInLoad = 1;
};

/// Unpacks the codes in registers, again for each tile. `lanes` is the number of columns in one
/// register.
std::shared_ptr<const Multiplier> makePackedDot(int64_t lanes, Tile tile,
                                                PackedInstructions instructions);

/// The same, but where a product has many rows, each task first unpacks its strip into memory, once
/// for all of them.
std::shared_ptr<const Multiplier> makeUnpackingDot(int64_t lanes, Tile tile,
                                                   PackedInstructions instructions);

} // namespace mlir::qc

#endif
