// Exact products on an instruction that adds pairs in 16 bits, whatever the weights.

#ifndef QUANTC_LIB_TARGET_X86_VPMADDUBSW_SIGNFLIP_H
#define QUANTC_LIB_TARGET_X86_VPMADDUBSW_SIGNFLIP_H

#include "BandFallback.h"

namespace mlir::qc {

/// Swaps the roles of the instruction's operands. The magnitude of a weight is the unsigned one.
/// The activation, less 128, is the signed one, and its bits are inverted where the weight is
/// negative. Neither is then above 128 in magnitude, and two such products fit a word:
///
///     weight   activation   unsigned   signed       product
///        100          250        100   122          100 * (250 - 128)
///       -100          250        100   ~122 = -123  -100 * (250 - 128) - 100
///
/// So a sum differs from the one that is wanted by an amount that depends only on the weights. That
/// amount is found by multiplying a row that holds only the zero point, whose sums should be
/// zero. It all takes four instructions where the band takes three, but needs no copy of the rows.
class SignFlip final : public BandFallback {
public:
  using BandFallback::BandFallback;

  Dim getScratchBytes() const override { return getSplitBytes(setup.sumsStride); }
  void multiply(const Index &height, const Strip &strip, TileOperands operands) override;

private:
  Values sumZeroPoints(const Strip &strip) override;
  Dim getSplitBytes(int64_t columns) const;
  Value getSplitWeights(const Strip &strip);
};

} // namespace mlir::qc

#endif
