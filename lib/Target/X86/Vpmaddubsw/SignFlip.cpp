#include "SignFlip.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::qc;
using Values = Emitter::Values;

namespace {

/// A register of weights as magnitudes, and as the bits to flip in the activations that they meet.
struct SplitWeights {
  static constexpr int64_t kRegisters = 2;

  static SplitWeights of(Emitter &e, Value weights) {
    Type type = weights.getType();
    Value isNegative =
        e.make<arith::CmpIOp>(arith::CmpIPredicate::slt, weights, e.constant(type, 0));
    // Flipping the highest bit subtracts 128.
    return {e.make<math::AbsIOp>(weights),
            e.select(isNegative, e.constant(type, 0x7f), e.constant(type, 0x80))};
  }
  /// These two take an array of SplitWeights, and a position in it.
  static SplitWeights load(Emitter &e, VectorType type, Value array, const Index &at) {
    return {e.load(type, locate(e, type, array, at * kRegisters)),
            e.load(type, locate(e, type, array, at * kRegisters + 1))};
  }
  void store(Emitter &e, Value array, const Index &at) const {
    auto type = cast<VectorType>(flips.getType());
    e.store(magnitudes, locate(e, type, array, at * kRegisters));
    e.store(flips, locate(e, type, array, at * kRegisters + 1));
  }
  static Value locate(Emitter &e, VectorType type, Value array, const Index &number) {
    return e.advance(array, e.getI8Type(), number * type.getNumElements());
  }

  Value accumulate(Emitter &e, const Dot &dot, Value sums, Value activations) const {
    return dot.accumulate(e, sums, magnitudes, e.make<arith::XOrIOp>(activations, flips));
  }

  Value magnitudes, flips;
};

} // namespace

Dim SignFlip::getSplitBytes(int64_t columns) const {
  return setup.panels.getPanelElements() * (SplitWeights::kRegisters * columns / kPanelColumns);
}

Value SignFlip::getSplitWeights(const Strip &strip) {
  return e.advance(setup.scratch, e.getI8Type(),
                   strip.column / kPanelColumns * getSplitBytes(kPanelColumns));
}

/// On the way, this stores the strip's split weights in scratch memory for all the task's rows.
Values SignFlip::sumZeroPoints(const Strip &strip) {
  const Panels &panels = setup.panels;
  int64_t registers = panels.tile.getColumns() / geometry.lanes;
  Value row = e.splat(setup.lhsZeroPoint, bytes.getNumElements()), kept = getSplitWeights(strip);
  Values zeros(registers, e.constant(integers, 0));
  Index iterations = e.size(panels.getIterations() * panels.segments);
  return e.loop(e.size(0), iterations, 1, zeros, [&](const Index &at, Values sums) {
    for (int64_t index : llvm::seq(registers)) {
      Index offset = at * (kPanelColumns * geometry.tupleSize) +
                     panels.getColumnOffset(index * geometry.lanes);
      auto weights =
          SplitWeights::of(e, e.load(bytes, e.advance(strip.panels, e.getI8Type(), offset)));
      weights.store(e, kept, at * registers + index);
      sums[index] = weights.accumulate(e, dot, sums[index], row);
    }
    return sums;
  });
}

void SignFlip::multiply(const Index &height, const Strip &strip, TileOperands operands) {
  auto iterate = [&](Microkernel &microkernel, RegisterTile &tile, const Index &inSegment,
                     const Index &at, Values sums) {
    Emitter &e = microkernel.e;
    int64_t registers = tile.getRegistersPerRow();
    microkernel.prefetch(at);
    auto weights = llvm::map_to_vector(llvm::seq(registers), [&](int64_t index) {
      return SplitWeights::load(e, bytes, microkernel.operands.panels, at * registers + index);
    });
    for (int64_t row : llvm::seq(microkernel.rows)) {
      Value tuple = tile.loadLhs(row, inSegment);
      Value left = tile.spread(tuple, tuple, SmallVector<int64_t>(geometry.lanes, 0));
      for (auto [sum, right] : llvm::zip(llvm::drop_begin(sums, row * registers), weights))
        sum = right.accumulate(e, dot, sum, left);
    }
    return sums;
  };
  operands.panels = getSplitWeights(strip);
  callMicrokernel(height, strip, operands, "flipping", iterate);
}
