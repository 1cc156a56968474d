#include "SignFlip.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::qc;
using Values = Emitter::Values;

namespace {

/// A register of weights, ready for any number of rows.
struct SplitWeights {
  SplitWeights(Emitter &e, Value weights) : magnitudes(e.make<math::AbsIOp>(weights)) {
    Type type = weights.getType();
    Value isNegative =
        e.make<arith::CmpIOp>(arith::CmpIPredicate::slt, weights, e.constant(type, 0));
    // Flipping the highest bit subtracts 128.
    flips = e.select(isNegative, e.constant(type, 0x7f), e.constant(type, 0x80));
  }

  Value accumulate(Emitter &e, const Dot &dot, Value sums, Value activations) const {
    return dot.accumulate(e, sums, magnitudes, e.make<arith::XOrIOp>(activations, flips));
  }

  Value magnitudes, flips;
};

} // namespace

SignFlip::SignFlip(Emitter &e, const ProductSetup &setup, const Dot &dot)
    : e(e), setup(setup), dot(dot), initialSums(e.allocate(e.getI32Type(), setup.sumsStride)) {}

void SignFlip::prepare(const Strip &strip) {
  const Panels &panels = setup.panels;
  const Geometry &geometry = *panels.geometry;
  Type byte = e.getI8Type(), i32 = e.getI32Type();
  Value zeros = e.constant(VectorType::get(geometry.lanes, i32), 0);
  Value row = e.splat(setup.bandStart, geometry.lanes * geometry.tupleSize);
  Values sums = e.loop(
      e.size(0), e.size(panels.getIterations() * panels.segments), 1,
      Values(panels.tile.getColumns() / geometry.lanes, zeros), [&](const Index &at, Values next) {
        for (auto [index, sum] : llvm::enumerate(next)) {
          Index offset = at * (kPanelColumns * geometry.tupleSize) +
                         panels.getColumnOffset(static_cast<int64_t>(index) * geometry.lanes);
          Value weights = e.load(row.getType(), e.advance(strip.panels, byte, offset));
          sum = SplitWeights(e, weights).accumulate(e, dot, sum, row);
        }
        return next;
      });
  for (auto [index, sum] : llvm::enumerate(sums))
    e.store(
        e.make<arith::SubIOp>(zeros, sum),
        e.advance(initialSums, i32, strip.column + static_cast<int64_t>(index) * geometry.lanes));
}

/// One microkernel serves for each height, since this is the second way that a kernel holds.
void SignFlip::multiply(const Index &height, const Strip &strip, TileOperands operands) {
  operands.auxiliary = e.advance(initialSums, e.getI32Type(), strip.column);
  operands.height = height;
  int64_t rows = std::min(setup.panels.tile.rows, setup.rows.getConstant().value_or(INT64_MAX));
  Microkernel::call(e, setup.panels, rows, operands, [&](Microkernel &microkernel) {
    Emitter &e = microkernel.e;
    RegisterTile tile(microkernel, dot);
    int64_t lanes = microkernel.geometry.lanes, registers = tile.getRegistersPerRow();
    Values sums = tile.start();
    for (auto [index, sum] : llvm::enumerate(sums))
      sum =
          e.load(sum.getType(), e.advance(microkernel.operands.auxiliary, e.getI32Type(),
                                          e.size(static_cast<int64_t>(index) % registers * lanes)));
    tile.store(microkernel.forEachIteration(sums, [&](const Index &inSegment, const Index &at,
                                                      Values next) {
      microkernel.prefetch(at);
      auto weights =
          llvm::map_to_vector(tile.loadRhs(at), [&](Value each) { return SplitWeights(e, each); });
      for (int64_t row : llvm::seq(rows)) {
        Value tuple = tile.loadLhs(row, inSegment);
        Value left = tile.spread(tuple, tuple, SmallVector<int64_t>(lanes, 0));
        for (auto [sum, right] : llvm::zip(llvm::drop_begin(next, row * registers), weights))
          sum = right.accumulate(e, dot, sum, left);
      }
      return next;
    }));
  });
}
