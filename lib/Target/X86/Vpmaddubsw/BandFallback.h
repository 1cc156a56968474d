// The base of the two alternatives to the band, SignFlip and Repair.

#ifndef QUANTC_LIB_TARGET_X86_VPMADDUBSW_BANDFALLBACK_H
#define QUANTC_LIB_TARGET_X86_VPMADDUBSW_BANDFALLBACK_H

#include "Microkernels/RegisterDot.h"

namespace mlir::qc {

/// Gives the same sums as Band, in a time that does not depend on the activations. It reads them
/// where they lie, and so does not subtract the zero point from them. To make up for that, each sum
/// starts from minus the sum that a row of zero points would have.
class BandFallback {
public:
  BandFallback(Emitter &e, const ProductSetup &setup, const Dot &dot);
  virtual ~BandFallback() = default;

  virtual Dim getScratchBytes() const { return 0; }
  /// Computes the initial sums for one strip of a new task.
  void prepare(const Strip &strip);
  virtual void multiply(const Index &height, const Strip &strip, TileOperands operands) = 0;

protected:
  using Values = Emitter::Values;
  using Iteration = function_ref<Values(Microkernel &, RegisterTile &, const Index &inSegment,
                                        const Index &iteration, Values sums)>;

  /// Returns the microkernel's sums for a row in which each element is the zero point, as one value
  /// for each register of the strip.
  virtual Values sumZeroPoints(const Strip &strip) = 0;
  void callMicrokernel(const Index &height, const Strip &strip, TileOperands operands,
                       StringRef variant, Iteration iterate);

  Emitter &e;
  const ProductSetup &setup;
  const Geometry &geometry;
  const Dot &dot;
  /// The types of a register of bytes, and of one of 32-bit sums.
  VectorType bytes, integers;

private:
  /// Points at the initial sum of each of a task's columns.
  Value initialSums;
};

} // namespace mlir::qc

#endif
