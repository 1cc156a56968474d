// The contraction generator: the inner loop of every product on every target.

#ifndef QUANTC_LIB_CODEGEN_TILEFUNCTION_H
#define QUANTC_LIB_CODEGEN_TILEFUNCTION_H

#include "KernelEmitter.h"

namespace mlir::qc::codegen {

struct TileOperands {
  /// How the left operand lies in memory.
  Dim rowStride;
  Runs runs;
  /// The start of the first row, and of the first panel.
  Value lhs, panels;
  /// Of one run.
  Value steps;
  /// Receives the sums: 32 bits each, in rows as wide as the tile.
  Value sums;
  /// Each step prefetches from an address that starts here and grows by the stride. Optional.
  Value prefetch = {}, prefetchStride = {};
  /// From MatrixRegisters, if the target has a matrix unit.
  Value unitState = {};
  /// The group's row of the result of findStepPairs. Optional.
  Value stepPairs = {};
};

/// Keeps a matrix unit configured for the height of the tile at hand. Does nothing without one.
class MatrixRegisters {
public:
  explicit MatrixRegisters(KernelEmitter &e);
  /// Returns the unit's state.
  Value prepare(const Index &height);
  /// Spares the operating system from saving the registers.
  void release();

private:
  KernelEmitter &e;
  const MatrixUnit *unit;
  Value state, currentHeight;
};

/// Where a run starts, from the start of its row.
Index getRunOffset(Emitter &e, const Runs &runs, const Index &run);

/// Calls the function that multiplies `rows` rows of a product kernel by a tile's panels.
/// It is a function of its own so that no epilogue competes for its registers.
void callTileFunction(KernelEmitter &caller, int64_t rows, TileOperands operands);

} // namespace mlir::qc::codegen

#endif
