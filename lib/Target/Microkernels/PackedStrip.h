// Reading one strip of packed weights.

#ifndef QUANTC_LIB_TARGET_MICROKERNELS_PACKEDSTRIP_H
#define QUANTC_LIB_TARGET_MICROKERNELS_PACKEDSTRIP_H

#include "quantc/Target/Multiplier.h"

namespace mlir::qc {

/// The bytes that hold one tuple of each column of a panel, which is one cache line.
inline constexpr int64_t kPanelTupleBytes = kCodePanelColumns * kCodeTupleBytes;

/// What a function needs to find a strip. The depth is among it, so layers of all sizes share
/// the function.
struct PackedOperands {
  PackedOperands(Emitter &e, const ProductSetup &setup, const Strip &strip);

  /// Returns `others`, and then these operands, for callShared.
  SmallVector<Value *> listAfter(ArrayRef<Value *> others);

  /// These point at the strip's first panel.
  Value codes, scales, zeroPoints;
  /// The number of blocks in a row.
  Value blocks;
  /// The matrix's last panel, counted from the strip's first. A tile that reaches past it reads
  /// that panel again, and the epilogue ignores those sums.
  Value lastPanel;
};

/// All that a function depends on if it reads the weights of this product.
std::string describePackedWeights(const ProductSetup &setup);

/// Returns `result` plus one block's share of it. `sum` is the exact sum of the row's bytes times
/// the codes less the middle one. `excess` is null or from loadExcess, and then `loadOffset` gives
/// the row's `-middle * sum(x)` as floats.
Value addScaledBlock(Emitter &e, Value result, Value sum, Value rowScale, Value scales,
                     Value excess, function_ref<Value()> loadOffset);

/// `reg` counts the registers that a row of the tile has.
class PackedStrip {
public:
  /// The codes of a column that unpack takes at once. Each block has a whole number of such steps.
  static constexpr int64_t kStepCodes = 16;

  PackedStrip(Emitter &e, const ProductSetup &setup, const PackedOperands &operands);

  Value loadCodes(int64_t reg, const Index &block, const Index &tuple);
  /// Takes `width` bits of each byte, from bit `shift` on.
  Value takeField(Value codes, int64_t shift, int64_t width);
  /// One step's codes less the middle one, as four registers of tuples of signed bytes. They are in
  /// the order in which `plan.pack_rows` stores the row's bytes.
  Emitter::Values unpack(int64_t reg, const Index &block, const Index &step);
  Value loadScales(int64_t reg, const Index &block);
  Value loadZeroPoints(int64_t reg, const Index &block);
  /// `zeroPoint / middle - 1`, which is exact. Null if the zero point is the middle code.
  Value loadExcess(int64_t reg, const Index &block);

  /// With few rows all the time goes to memory, and the processor's own prefetching stops at each
  /// page. So each step prefetches as many cache lines of the next strip as it reads of this one.
  /// A block has `lines` lines in each panel, and the step reads `count` of them from `first` on.
  void prefetch(Value start, int64_t lines, const Index &block, const Index &first, int64_t count);

protected:
  Value shiftDown(Value codes, int64_t distance);

  Emitter &e;
  const ProductSetup &setup;
  const PackedFormat &format;
  const BlockParameters &parameters;
  const PackedOperands &operands;
  /// `tuples` counts those of one block.
  int64_t lanes, tuples;
  Index blocks;
  Type byte;
  VectorType floats, integers, bytes;

private:
  Index locateBlock(int64_t reg, const Index &block);
  Value loadParameters(Value start, Type element, int64_t reg, const Index &block);
  double getMiddleCode() const { return 1 << (format.bits - 1); }
};

} // namespace mlir::qc

#endif
