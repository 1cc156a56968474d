// Exact products on an instruction that adds pairs in 16 bits, where few weights could saturate it.

#ifndef QUANTC_LIB_TARGET_X86_VPMADDUBSW_REPAIR_H
#define QUANTC_LIB_TARGET_X86_VPMADDUBSW_REPAIR_H

#include "Unclamped.h"
#include "WordDot.h"

namespace mlir::qc {

/// Lets the instruction saturate. Then it visits the registers of weights with which that could
/// have happened, and adds what was lost. That fits a word again, so it can be found by wrapping:
///
///     products 32385 and 25500: saturated 32767, wrapped -7651; -7651 - 32767 wraps to 25118
///
/// Weights with one scale for the whole tensor have few such registers.
class Repair final : public Unclamped {
public:
  /// The table of 32-bit integers for a packed matrix: the sum of each column, then where each
  /// strip's entries start and the last one's end, and then the entries. Returns nothing if they
  /// are so many that SignFlip is faster.
  static std::optional<Tensor> list(const Tensor &packed, const Panels &panels);

  Repair(Emitter &e, const ProductSetup &setup, const Dot &dot, WordInstructions instructions)
      : Unclamped(e, setup, dot), instructions(instructions) {}

  void multiply(const Index &height, const Strip &strip, TileOperands operands) override;

private:
  Values sumBandStart(const Strip &strip) override;
  Index readTable(const Index &position);
  /// For each word, what saturating took from it.
  Value findLoss(Value activations, Value weights);

  WordInstructions instructions;
};

} // namespace mlir::qc

#endif
