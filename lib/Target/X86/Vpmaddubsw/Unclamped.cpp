#include "Unclamped.h"

using namespace mlir;
using namespace mlir::qc;

Unclamped::Unclamped(Emitter &e, const ProductSetup &setup, const Dot &dot)
    : e(e), setup(setup), geometry(*setup.panels.geometry), dot(dot),
      bytes(VectorType::get(geometry.lanes * geometry.tupleSize, e.getI8Type())),
      integers(VectorType::get(geometry.lanes, e.getI32Type())),
      initialSums(e.allocate(e.getI32Type(), setup.sumsStride)) {}

void Unclamped::prepare(const Strip &strip) {
  for (auto [index, sum] : llvm::enumerate(sumBandStart(strip)))
    e.store(e.make<arith::SubIOp>(e.constant(integers, 0), sum),
            e.advance(initialSums, e.getI32Type(),
                      strip.column + static_cast<int64_t>(index) * geometry.lanes));
}

/// One microkernel serves for each height, since this is the second way that a kernel holds.
void Unclamped::callMicrokernel(const Index &height, const Strip &strip, TileOperands operands,
                                StringRef variety, Iteration iterate) {
  operands.auxiliary = e.advance(initialSums, e.getI32Type(), strip.column);
  operands.height = height;
  auto emitBody = [&](Microkernel &microkernel) {
    Emitter &e = microkernel.e;
    RegisterTile tile(microkernel, dot);
    Values sums = tile.start();
    for (auto [index, sum] : llvm::enumerate(sums)) {
      int64_t column = static_cast<int64_t>(index) % tile.getRegistersPerRow() * geometry.lanes;
      sum = e.load(integers,
                   e.advance(microkernel.operands.auxiliary, e.getI32Type(), e.size(column)));
    }
    tile.store(microkernel.forEachIteration(
        sums, [&](const Index &inSegment, const Index &at, ValueRange old) {
          return iterate(microkernel, tile, inSegment, at, old);
        }));
  };
  int64_t rows = std::min(setup.panels.tile.rows, setup.rows.getConstant().value_or(INT64_MAX));
  Microkernel::call(e, setup.panels, rows, operands, emitBody, variety);
}
