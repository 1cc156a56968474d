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
  Value codes;
  BlockParameters parameters;
  /// The number of blocks in a row.
  Value blocks;
  /// The matrix's last panel, counted from the strip's first. A tile that reaches past it reads
  /// that panel again, and the epilogue ignores those sums.
  Value lastPanel;
};

/// All that a function depends on if it reads the weights of this product.
std::string describePackedWeights(const ProductSetup &setup);

/// In an integer product, each block has these pairs of floats beside its bytes:
///
///     Factor      Of a row                  Of a column
///     Scale       scale                     scale
///     ZeroPoint   -center * sum(bytes)      zeroPoint / center - 1
///     Offset      scale * sum(bytes)        offset
///
/// A block's sum is `sum(code * byte) - zeroPoint * sum(bytes)`. Kernels compute it as if the zero
/// point were the center, and the second pair makes up the difference, which is exact in floats.
enum class Factor : uint8_t { Scale, ZeroPoint, Offset };

/// The factors that this product has, in the order above.
SmallVector<Factor, 3> listFactors(const ProductSetup &setup);

/// These read the block at `start` of a row that `plan.pack_rows` has stored. The first gives the
/// row's factor for zero points as an `i32`.
Value loadRowCentering(Emitter &e, const PackedFormat &format, Value start);
Value loadRowFactor(Emitter &e, const PackedFormat &format, Value start, Factor factor);

/// Returns `result` plus one block's share of it. `sum` is the exact sum of the row's bytes times
/// the unpacked codes less the center. Each of the lists has a vector for each of `factors`.
Value addScaledBlock(Emitter &e, Value result, Value sum, ArrayRef<Factor> factors,
                     ArrayRef<Value> ofRow, ArrayRef<Value> ofColumns);

/// What a multiplication takes of each unpacked code.
struct ByteField {
  int64_t shift, width;
  /// Whether the center is subtracted, which leaves a signed byte.
  bool isCentered = false;
};

/// The weights as a microkernel reads them. `reg` counts the registers that a row of the tile has.
/// An integer product reads a block in *steps* of 16 or 32 codes, and a float product in runs.
class StripReader {
public:
  StripReader(Emitter &e, const ProductSetup &setup);
  virtual ~StripReader() = default;

  /// One field of the four codes that are number `tuple` of a step, for each column. The codes are
  /// in the order in which `plan.pack_rows` stores the row's bytes.
  virtual Value loadField(int64_t reg, const Index &block, const Index &step, int64_t tuple,
                          ByteField field) = 0;
  virtual Value loadFactor(int64_t reg, const Index &block, Factor factor) = 0;

  /// Gives the floats for code number `code` of a run.
  using LoadWeights = std::function<Value(int64_t reg, const Index &run, int64_t code)>;
  /// Emits what all runs of a block share.
  virtual LoadWeights startFloatBlock(const Index &block) = 0;

  /// Prefetches a block's parameters in the next strip, unless this is a copy.
  virtual void prefetchParameters(const Index &block) {}

  Emitter &e;
  const ProductSetup &setup;
  const PackedFormat &format;
  /// The columns in a register, and the registers in a row of the tile.
  const int64_t lanes, registers;
  /// The steps in a block, and the unpacked tuples in a step.
  const int64_t steps, stepTuples;
  const Type byte;
  const VectorType floats, integers, bytes;
};

/// Reads the weights where they are stored, and unpacks them in registers.
class PackedStrip final : public StripReader {
public:
  PackedStrip(Emitter &e, const ProductSetup &setup, const PackedOperands &operands);

  Value loadField(int64_t reg, const Index &block, const Index &step, int64_t tuple,
                  ByteField field) override;
  Value loadFactor(int64_t reg, const Index &block, Factor factor) override;
  LoadWeights startFloatBlock(const Index &block) override;
  void prefetchParameters(const Index &block) override;

  /// One step's codes less the center, as tuples of signed bytes. It also prefetches as much of the
  /// next strip.
  Emitter::Values unpack(int64_t reg, const Index &block, const Index &step);

private:
  /// These give floats. A value is that of code number `code` of a run, before its scale.
  Value loadZeroPoints(int64_t reg, const Index &block);
  Value loadValues(int64_t reg, const Index &block, const Index &run, int64_t code,
                   Value zeroPoints);
  Index getPanel(int64_t reg);
  Value loadTuple(int64_t reg, const Index &block, const Index &tuple);
  Value shiftDown(Value words, int64_t distance);
  Value takeBits(Value words, int64_t from, int64_t width, int64_t to = 0);
  Value unpackField(int64_t reg, const Index &block, const Index &first, int64_t tuple,
                    ByteField field);
  Value centerCodes(Value words, int64_t position, Value zeroPoints);
  Value loadParameters(const BlockParameters::Array &array, int64_t reg, const Index &block);
  Value loadLevels(const BlockParameters::Array &upper, const BlockParameters::Array &factors,
                   int64_t reg, const Index &block);
  void prefetchStep(const Index &block, const Index &step);

  const PackedOperands &operands;
  const BlockParameters &parameters;
  /// The stored tuples in a block.
  int64_t tuples;
  Index blocks;
};

} // namespace mlir::qc

#endif
