#include "RegisterDot.h"

#include "Stages.h"

using namespace mlir;
using namespace mlir::qc;
using Values = Emitter::Values;

RegisterTile::RegisterTile(Microkernel &microkernel, const Dot &dot)
    : microkernel(microkernel), e(microkernel.e), geometry(microkernel.geometry), dot(dot),
      registersPerRow(microkernel.panels.tile.getColumns() / geometry.lanes) {}

Values RegisterTile::start() {
  auto type = VectorType::get(geometry.lanes, microkernel.sumElement);
  int64_t count = microkernel.rows * registersPerRow;
  Value initial = microkernel.operands.initialSums;
  int64_t initialRegisters = registersPerRow;
  if (dot.avoidsCopies && !initial && !microkernel.operands.accumulates) {
    initial = e.allocate(microkernel.sumElement, geometry.lanes);
    initialRegisters = 1;
    e.store(e.constant(type, 0), initial);
  }
  if (initial)
    return llvm::map_to_vector(llvm::seq(count), [&](int64_t index) {
      Index column = e.size(index % initialRegisters * geometry.lanes);
      return e.make<LLVM::LoadOp>(type, e.advance(initial, microkernel.sumElement, column),
                                  /*alignment=*/1U, /*isVolatile=*/dot.avoidsCopies);
    });
  if (!microkernel.operands.accumulates)
    return Values(count, e.constant(type, 0));
  return llvm::map_to_vector(llvm::seq(count), [&](int64_t index) {
    return e.load(type, microkernel.getSums(index / registersPerRow,
                                            index % registersPerRow * geometry.lanes));
  });
}

void RegisterTile::store(ValueRange sums) {
  for (int64_t index : llvm::seq(llvm::size(sums)))
    e.store(sums[index],
            microkernel.getSums(index / registersPerRow, index % registersPerRow * geometry.lanes));
}

Value RegisterTile::loadLhs(int64_t row, const Index &iterationInSegment, int64_t count) {
  Type element = microkernel.element;
  Type tuple = element.isF32()
                   ? element
                   : e.getIntegerType(8 * geometry.getElementBytes() * geometry.tupleSize);
  return e.load(VectorType::get(count, tuple), microkernel.getLhs(row, iterationInSegment));
}

VectorType RegisterTile::getOperandType() const {
  return VectorType::get(geometry.lanes * geometry.tupleSize, microkernel.element);
}

Value RegisterTile::spread(Value first, Value second, ArrayRef<int64_t> lanes) {
  return e.make<vector::BitCastOp>(getOperandType(),
                                   e.make<vector::ShuffleOp>(first, second, lanes));
}

Values RegisterTile::loadRhs(const Index &tuple) {
  return llvm::map_to_vector(llvm::seq(registersPerRow), [&](int64_t index) {
    return microkernel.loadRhs(index * geometry.lanes, tuple, getOperandType().getNumElements());
  });
}

Values RegisterTile::iterate(const Index &iterationInSegment, const Index &iteration, Values sums,
                             int64_t count) {
  microkernel.prefetch(iteration);
  Values lhs(microkernel.rows);
  for (int64_t tuple : llvm::seq(count)) {
    Values rhs = loadRhs(iteration + tuple);
    for (int64_t row : llvm::seq(microkernel.rows)) {
      if (tuple == 0)
        lhs[row] = loadLhs(row, iterationInSegment, count);
      Value left = spread(lhs[row], lhs[row], SmallVector<int64_t>(geometry.lanes, tuple));
      for (auto [sum, right] : llvm::zip(llvm::drop_begin(sums, row * registersPerRow), rhs))
        sum = dot.accumulate(e, sum, left, right);
    }
  }
  return sums;
}

Values RegisterTileEmitter::accumulate(Microkernel &microkernel, RegisterTile &tile) {
  return microkernel.forEachIteration(
      tile.start(), [&](const Index &inSegment, const Index &iteration, ValueRange sums) {
        return tile.iterate(inSegment, iteration, sums);
      });
}

/// Each segment has an equal share of the steps, and a run of its iterations follows each stage of
/// each step.
void RegisterTileEmitter::multiplyInterleaved(const TileOperands &operands, int64_t steps,
                                              function_ref<void(const Index &)> emitStep) {
  constexpr int64_t kShortestRun = 3;
  const Panels &panels = setup.panels;
  Microkernel microkernel(e, panels, panels.tile.rows, operands);
  RegisterTile tile(microkernel, dot);
  int64_t share = llvm::divideCeilSigned(steps, panels.segments);
  Dim iterations = panels.getIterations();
  auto emitShare = [&](const Index &first, const Index &inShare, Values sums) {
    Index step = panels.segments == 1 ? inShare : first / iterations * share + inShare;
    Block *block = e.getInsertionBlock();
    Operation *last = e.constant(e.getI1Type(), 0).getDefiningOp();
    if (steps % panels.segments == 0)
      emitStep(step);
    else
      e.when(step.isLess(e.size(steps)), [&] { emitStep(step); });
    auto stages = cutIntoStages({last->getIterator(), block->end()},
                                iterations.getConstant().value_or(0) / share / kShortestRun);
    int64_t runs = share * llvm::size(stages);
    std::optional<Dim> length = iterations.divideExactly(runs);
    Index run = inShare * llvm::size(stages);
    for (const Stage &stage : stages) {
      placeStage(e, stage);
      Index begin = length ? run * *length : run * iterations / runs;
      run = run + 1;
      Index end = length ? begin + *length : run * iterations / runs;
      sums = e.loop(begin, end, 1, sums, [&](const Index &at, ValueRange old) {
        return tile.iterate(at, first + at, old);
      });
    }
    return sums;
  };
  tile.store(microkernel.forEachSegment(tile.start(), [&](const Index &first, ValueRange before) {
    return e.loop(e.size(0), e.size(share), 1, before, [&](const Index &inShare, ValueRange sums) {
      return emitShare(first, inShare, sums);
    });
  }));
}

/// Emits a chain of branches, which compares the height with each of `candidates` but the last.
void RegisterTileEmitter::callForHeight(const Index &height, const TileOperands &operands,
                                        ArrayRef<int64_t> candidates) {
  int64_t candidate = candidates.consume_front();
  auto callCandidate = [&] { call(setup.panels, candidate, operands); };
  if (candidates.empty())
    return callCandidate();
  e.when(height.isEqual(candidate), callCandidate,
         [&] { callForHeight(height, operands, candidates); });
}

void RegisterTileEmitter::call(const Panels &panels, int64_t rows, const TileOperands &operands) {
  Microkernel::call(e, panels, rows, operands, [&](Microkernel &microkernel) {
    RegisterTile tile(microkernel, dot);
    tile.store(accumulate(microkernel, tile));
  });
}

/// One narrow microkernel serves all heights. It has the panels that a known number of columns
/// leaves, and otherwise half of a tile's.
void RegisterTileEmitter::multiply(const TileRows &tile, const Strip &strip,
                                   const TileOperands &operands) {
  Panels narrow = setup.panels;
  const Dim &columns = narrow.columns;
  int64_t width = narrow.tile.getColumns();
  narrow.tile.panels =
      llvm::divideCeilSigned(columns.getConstant() ? *columns.getConstant() % width
                                                   : narrow.tile.panels / 2 * kPanelColumns,
                             kPanelColumns);
  // With few rows, the microkernel for all heights would waste more than it saves.
  if (narrow.tile.panels == 0 || narrow.tile == setup.panels.tile || columns.divideExactly(width) ||
      setup.hasInt64Sums || setup.hasFewColumns || operands.accumulates ||
      setup.heights.front() <= narrow.tile.rows / 2)
    return sum(tile.height, operands);
  Value isNarrow = e.size(columns).isLess(strip.number * width + (narrow.tile.getColumns() + 1));
  Value isHigh = e.size(narrow.tile.rows / 2).isLess(tile.height);
  TileOperands anyHeight = operands;
  anyHeight.height = tile.height;
  e.when(
      e.make<arith::AndIOp>(isNarrow, isHigh), [&] { call(narrow, narrow.tile.rows, anyHeight); },
      [&] { sum(tile.height, operands); });
}

namespace {

class RegisterDot final : public Multiplier {
public:
  RegisterDot(Geometry geometry, Dot dot) : Multiplier(std::move(geometry)), dot(std::move(dot)) {}

  bool takesInitialSums() const override { return true; }
  /// Only AVX-512 has both the registers and, on some processors, the idle pipes.
  bool canInterleave() const override { return geometry.lanes == kLanes; }
  std::unique_ptr<TileEmitter> start(Emitter &e, const ProductSetup &setup) const override {
    return std::make_unique<RegisterTileEmitter>(e, setup, dot);
  }

private:
  Dot dot;
};

} // namespace

std::shared_ptr<const Multiplier> qc::makeRegisterDot(Geometry geometry, Dot dot) {
  return std::make_shared<RegisterDot>(std::move(geometry), std::move(dot));
}
