// What the ways share that multiply activations where they lie, in place of the band.

#ifndef QUANTC_LIB_TARGET_X86_VPMADDUBSW_UNCLAMPED_H
#define QUANTC_LIB_TARGET_X86_VPMADDUBSW_UNCLAMPED_H

#include "Microkernels/RegisterDot.h"

namespace mlir::qc {

/// Gives the same sums as Band, at a cost that no activation changes. Those count the activations
/// from the start of the band, so here each sum starts from an amount that makes up for it.
class Unclamped {
public:
  Unclamped(Emitter &e, const ProductSetup &setup, const Dot &dot);
  virtual ~Unclamped() = default;

  virtual Dim getScratchBytes() const { return 0; }
  /// Finds the amounts for a strip of the task that starts.
  void prepare(const Strip &strip);
  virtual void multiply(const Index &height, const Strip &strip, TileOperands operands) = 0;

protected:
  using Values = Emitter::Values;
  using Iteration = function_ref<Values(Microkernel &, RegisterTile &, const Index &inSegment,
                                        const Index &iteration, Values sums)>;

  /// What the microkernel would add up for a row that is all at the start of the band: a register
  /// for each part of the strip.
  virtual Values sumBandStart(const Strip &strip) = 0;
  void callMicrokernel(const Index &height, const Strip &strip, TileOperands operands,
                       StringRef variety, Iteration iterate);

  Emitter &e;
  const ProductSetup &setup;
  const Geometry &geometry;
  const Dot &dot;
  /// One register of each.
  VectorType bytes, integers;

private:
  /// What the sums of each of a task's columns start from.
  Value initialSums;
};

} // namespace mlir::qc

#endif
