// Constant weights in f16 or bf16, for a product with many rows.
//
// A microkernel widens halves as it loads them, which suits few rows: those wait for memory. With
// many rows, that would take the pipes of the multiplications again in each tile. So a task then
// widens its strips once, into scratch memory, and its tiles run the microkernel for floats.

#ifndef QUANTC_LIB_CODEGEN_EMIT_HALFSTRIPS_H
#define QUANTC_LIB_CODEGEN_EMIT_HALFSTRIPS_H

#include "quantc/CodeGen/Dialect/Ops.h"
#include "quantc/Target/Multiplier.h"

namespace mlir::qc::codegen {

class HalfStrips {
public:
  /// Whether the product has such weights, and some row block may be high enough.
  static bool pays(plan::TiledProductOp op, const ProductSetup &setup);

  /// The floats lie `offset` bytes into the scratch memory, in one slot for each strip.
  HalfStrips(Emitter &e, const Multiplier &multiplier, ProductSetup setup, const Dim &offset);

  Dim getStripBytes() const { return stripElements * sizeof(float); }
  /// An i1 that says whether a row block with this many tiles reads floats.
  Value areWidenedFor(const Index &tileCount);
  /// Fills a slot, if the row block reads floats.
  void widen(const Index &tileCount, Value strip, const Index &slot);
  /// The same operands with the floats of a slot, for getTiles.
  TileOperands redirect(TileOperands operands, const Index &slot);
  TileEmitter &getTiles() { return *tiles; }

private:
  Value locate(const Index &slot);

  Emitter &e;
  Type half;
  Dim stripElements;
  Value floats;
  std::unique_ptr<TileEmitter> tiles;
};

} // namespace mlir::qc::codegen

#endif
