// Exact products on an instruction that adds pairs in 16 bits, with saturation.

#ifndef QUANTC_LIB_CODEGEN_BAND_H
#define QUANTC_LIB_CODEGEN_BAND_H

#include "TileFunction.h"

namespace mlir::qc::codegen {

/// A block of rows, clamped to a band of kBandWidth values on which no weights saturate, and
/// counted from its start. What the clamp cut off is rare in real activations, and is kept in
/// lists. All of it lies in the thread's scratch memory.
class Band {
public:
  Band(KernelEmitter &e, const Dim &maxRows, const Dim &maxTiles);

  /// Takes in the rows of a tile. Tiles and rows count from the start of the block, in order.
  void confine(const Index &tile, const Index &firstRow, const Index &height,
               const TileOperands &operands);
  /// The same operands, with the clamped rows in place of the real ones.
  TileOperands redirect(TileOperands operands, const Index &firstRow);
  /// Adds to a tile's sums the products of what was cut off.
  void addExcess(const Index &tile, const TileOperands &operands, Type sumElement);

private:
  /// `ends` are the lengths of the two lists.
  Emitter::Values confineRun(Value from, Value to, const Index &firstPosition, ValueRange ends);
  Value findChangedSteps(Value values, Value inside, const Index &stepsLeft);
  Emitter::Values listExcess(Value group, const Index &position, ValueRange ends);
  Value getBound(int64_t offset, int64_t lanes);
  Value getEntry(size_t side, const Index &number);
  /// Where the number of a tile's first entry is kept.
  Value getListStart(size_t side, const Index &tile);

  KernelEmitter &e;
  const Panels &panels;
  const Dot &dot;
  Type byte;
  VectorType bytes, words;
  Dim rowStride, listBytes;
  Value start, clampedRows, listStarts, lists;
};

} // namespace mlir::qc::codegen

#endif
