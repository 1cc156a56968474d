#include "BandFallback.h"

using namespace mlir;
using namespace mlir::qc;

BandFallback::BandFallback(Emitter &e, const ProductSetup &setup, const Dot &dot)
    : e(e), setup(setup), geometry(*setup.panels.geometry), dot(dot),
      bytes(VectorType::get(geometry.lanes * geometry.tupleSize, e.getI8Type())),
      integers(VectorType::get(geometry.lanes, e.getI32Type())),
      initialSums(e.allocate(e.getI32Type(), setup.sumsStride)) {}

void BandFallback::prepare(const Strip &strip) {
  for (auto [index, sum] : llvm::enumerate(sumZeroPoints(strip)))
    e.store(e.make<arith::SubIOp>(e.constant(integers, 0), sum),
            e.advance(initialSums, e.getI32Type(),
                      strip.column + static_cast<int64_t>(index) * geometry.lanes));
}

/// One microkernel serves all heights. That limits the code of a kernel that also holds the band.
void BandFallback::callMicrokernel(const Index &height, const Strip &strip, TileOperands operands,
                                   StringRef variant, Iteration iterate) {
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
  Microkernel::call(e, setup.panels, setup.heights.front(), operands, emitBody, variant);
}
