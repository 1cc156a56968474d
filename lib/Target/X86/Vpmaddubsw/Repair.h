// Exact products on an instruction that adds pairs in 16 bits, where few weights could saturate it.

#ifndef QUANTC_LIB_TARGET_X86_VPMADDUBSW_REPAIR_H
#define QUANTC_LIB_TARGET_X86_VPMADDUBSW_REPAIR_H

#include "BandFallback.h"
#include "VpmaddubswDot.h"

namespace mlir::qc {

/// Lets the instruction saturate. Then it visits the registers of weights with which that could
/// have happened, and adds what was lost. That fits a word again, so it can be found by wrapping:
///
///     products 32385 and 25500: saturated 32767, wrapped -7651; -7651 - 32767 wraps to 25118
///
/// Weights with one scale for the whole tensor have few such registers.
class Repair final : public BandFallback {
public:
  /// Lists the registers of a matrix in panels that could saturate. The table has three parts, all
  /// of 32-bit integers: the sum of each column, the position of each strip's first entry followed
  /// by the table's end, and the entries. Returns nothing if they are so many that SignFlip is
  /// faster.
  static std::optional<Tensor> list(const Tensor &packed, const Panels &panels);

  Repair(Emitter &e, const ProductSetup &setup, const Dot &dot, WordInstructions instructions,
         Value table)
      : BandFallback(e, setup, dot), instructions(instructions), table(table) {}

  void multiply(const Index &height, const Strip &strip, TileOperands operands) override;

private:
  Values sumZeroPoints(const Strip &strip) override;
  Index readTable(const Index &position);
  /// Returns, for each word, the exact sum less the saturated one.
  Value findLoss(Value activations, Value weights);

  WordInstructions instructions;
  /// Points at the result of `list`.
  Value table;
};

} // namespace mlir::qc

#endif
