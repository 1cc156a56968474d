#include "LaneDot.h"

#include "Microkernels/RegisterDot.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "quantc/Emitter/Shuffles.h"

using namespace mlir;
using namespace mlir::qc;
using Values = Emitter::Values;

/// A segment of up to this many tuples needs no loop. With more, LLVM would gather their loads at
/// the start, and spill them.
static constexpr int64_t kMostUnrolled = 4;

namespace {

class LaneTileEmitter final : public RegisterTileEmitter {
public:
  LaneTileEmitter(Emitter &e, const ProductSetup &setup, const Dot &dot, const LaneDot &lanes)
      : RegisterTileEmitter(e, setup, dot), lanes(lanes) {}

private:
  Values accumulate(Microkernel &microkernel, RegisterTile &tile) override {
    Emitter &e = microkernel.e;
    Values sums = tile.start();
    if (lanes.hasHalfSums)
      for (Value &sum : sums)
        sum = interleave(e, {sum, e.constant(sum.getType(), 0)});

    Index tuples(e, microkernel.operands.iterations);
    std::optional<int64_t> known = getConstantIntValue(Value(tuples));
    Index whole = tuples / lanes.tuplesInLoad * lanes.tuplesInLoad;
    sums = microkernel.forEachSegment(sums, [&](const Index &first, ValueRange before) {
      if (known && *known <= kMostUnrolled)
        return addUnrolled(microkernel, tile, first, *known, before);
      auto addRange = [&](const Index &begin, const Index &end, int64_t step, ValueRange initial) {
        return e.loop(begin, end, step, initial, [&](const Index &at, ValueRange old) {
          return tile.iterate(at, first + at, old, step);
        });
      };
      Values next = addRange(e.size(0), whole, lanes.tuplesInLoad, before);
      return lanes.tuplesInLoad == 1 ? next : addRange(whole, tuples, 1, next);
    });

    if (lanes.hasHalfSums)
      for (Value &sum : sums) {
        auto halves = vector::DeinterleaveOp::create(e, sum);
        sum = e.make<arith::AddIOp>(halves.getRes1(), halves.getRes2());
      }
    // Nothing reads the sums past the last column, and LLVM drops all that only they needed.
    for (int64_t index : llvm::seq(llvm::size(sums)))
      if (index % tile.getRegistersPerRow() * microkernel.geometry.lanes >=
          countUsedColumns(microkernel.panels))
        sums[index] = e.constant(sums[index].getType(), 0);
    return sums;
  }

  Values addUnrolled(Microkernel &microkernel, RegisterTile &tile, const Index &first,
                     int64_t tuples, Values sums) const {
    for (int64_t at = 0, count = 0; at < tuples; at += count) {
      count = llvm::bit_floor<uint32_t>(std::min(tuples - at, lanes.tuplesInLoad));
      sums = tile.iterate(microkernel.e.size(at), first + at, sums, count);
    }
    return sums;
  }

  const LaneDot &lanes;
};

class LaneMultiplier final : public Multiplier {
public:
  LaneMultiplier(Geometry geometry, LaneDot lanes)
      : Multiplier(std::move(geometry)), dot{lanes.accumulate, /*avoidsCopies=*/true},
        lanes(lanes) {}

  bool takesInitialSums() const override { return geometry.lhs != Geometry::Lhs::F32; }
  std::unique_ptr<TileEmitter> start(Emitter &e, const ProductSetup &setup) const override {
    return std::make_unique<LaneTileEmitter>(e, setup, dot, lanes);
  }

private:
  Dot dot;
  LaneDot lanes;
};

} // namespace

std::shared_ptr<const Multiplier> qc::makeLaneDot(Geometry geometry, LaneDot dot) {
  return std::make_shared<LaneMultiplier>(std::move(geometry), dot);
}
