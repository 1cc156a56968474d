#include "VpmaddubswDot.h"

#include "Band.h"
#include "Repair.h"
#include "Saturation.h"
#include "SignFlip.h"

using namespace mlir;
using namespace mlir::qc;
using Values = Emitter::Values;

/// The names of the tables from findIterationPairs and Repair::list.
static constexpr StringLiteral kPairsTable = "pairs", kRepairsTable = "repairs";
/// The band is faster than each fallback while at most one in this many tuples has an excess.
static constexpr int64_t kTuplesToBeatSignFlip = 10, kTuplesToBeatRepair = 30;

/// The band's copy of a row pays only if enough columns share it.
static bool isTooNarrowForBand(const Dim &columns) {
  return (2 * kPanelColumns - columns).isKnownNonNegative();
}

namespace {

/// A product without a zero point has weights that cannot saturate, and is multiplied plainly. One
/// with a zero point uses the band that starts there. It uses a fallback where the band does not
/// pay: always if it has few columns, and otherwise for each row block with much excess.
class VpmaddubswTileEmitter final : public RegisterTileEmitter {
public:
  VpmaddubswTileEmitter(Emitter &e, const ProductSetup &given, const Dot &dot,
                        WordInstructions instructions)
      : RegisterTileEmitter(e, given, dot), instructions(instructions) {
    if (!setup.lhsZeroPoint)
      return;
    // A fallback's initial sums are for all of K, but sums of 64 bits take K in several ranges.
    if (setup.hasInt64Sums) {
      band.emplace(e, setup, dot, /*tuplesPerEntry=*/std::nullopt);
      return;
    }
    Value repairs = setup.tables.lookup(kRepairsTable);
    if (repairs)
      fallback = std::make_unique<Repair>(e, setup, dot, instructions, repairs);
    else
      fallback = std::make_unique<SignFlip>(e, setup, dot);
    if (!isTooNarrowForBand(setup.panels.columns))
      band.emplace(e, setup, dot, repairs ? kTuplesToBeatRepair : kTuplesToBeatSignFlip);
  }

  /// A row block uses either the band or the fallback, so the two share their memory.
  Dim getScratchBytes() const override {
    return Dim::max(band ? band->getScratchBytes() : 0, fallback ? fallback->getScratchBytes() : 0);
  }

  void startTask(Value isNewBlock, ForEach<TileRows> forEachTile,
                 ForEach<Strip> forEachStrip) override {
    if (band)
      e.when(isNewBlock, [&] { band->split(forEachTile); });
    choose([] {}, [&] { forEachStrip([&](const Strip &strip) { fallback->prepare(strip); }); });
  }

  void multiply(const TileRows &tile, const Strip &strip, const TileOperands &operands) override {
    choose([&] { multiplyPlainly(tile, strip, operands); },
           [&] { fallback->multiply(tile.height, strip, operands); });
  }

private:
  void choose(function_ref<void()> plain, function_ref<void()> otherwise) {
    if (band && fallback)
      e.when(band->hasOverflowed(), otherwise, plain);
    else if (fallback)
      otherwise();
    else
      plain();
  }

  void multiplyPlainly(const TileRows &tile, const Strip &strip, TileOperands operands) {
    if (Value pairs = setup.tables.lookup(kPairsTable)) {
      Dim iterations = setup.panels.getIterations() * setup.panels.segments;
      operands.auxiliary = e.advance(pairs, e.getI8Type(), strip.number * iterations);
    }
    sum(tile.height, band ? band->redirect(operands, tile.firstRow) : operands);
    if (band)
      band->addExcess(tile.number, operands, setup.hasInt64Sums ? e.getI64Type() : e.getI32Type());
  }

  /// Follows the streaks of findIterationPairs, if the weights have any.
  Values accumulate(Microkernel &microkernel, RegisterTile &tile) override {
    Value streaks = microkernel.operands.auxiliary;
    if (!streaks)
      return RegisterTileEmitter::accumulate(microkernel, tile);
    Emitter &e = microkernel.e;
    Index count(e, microkernel.operands.iterations);
    return microkernel.forEachSegment(tile.start(), [&](const Index &first, ValueRange carried) {
      return e.loopWithVaryingStep(
          e.size(0), count, carried, [&](const Index &start, ValueRange before) {
            Value pairs = e.load(e.getI8Type(), e.advance(streaks, e.getI8Type(), first + start));
            Index single = start + Index(e, e.make<arith::ExtUIOp>(e.getI64Type(), pairs)) * 2;
            Values sums = e.loop(start, single, 2, before, [&](const Index &at, ValueRange old) {
              return iterateTwice(microkernel, tile, at, first + at, old);
            });
            // The single iteration is missing where the streak reaches the end of the segment.
            sums = e.loop(e.size(0), (count - single).min(1), 1, sums,
                          [&](const Index &, ValueRange old) {
                            return tile.iterate(single, first + single, old);
                          });
            return std::pair(single + 1, sums);
          });
    });
  }

  /// Adds the words of two iterations, and widens them once.
  Values iterateTwice(Microkernel &microkernel, RegisterTile &tile, const Index &inSegment,
                      const Index &iteration, Values sums) const {
    Emitter &e = microkernel.e;
    int64_t lanes = microkernel.geometry.lanes, registers = tile.getRegistersPerRow();
    microkernel.prefetch(iteration);
    std::array<Values, 2> rhs = {tile.loadRhs(iteration), tile.loadRhs(iteration + 1)};
    for (int64_t row : llvm::seq(microkernel.rows)) {
      auto lhs = llvm::map_to_vector(llvm::seq<int64_t>(2), [&](int64_t second) {
        Value tuple = tile.loadLhs(row, inSegment + second);
        return tile.spread(tuple, tuple, SmallVector<int64_t>(lanes, 0));
      });
      for (int64_t index : llvm::seq(registers)) {
        Value first = instructions.multiply(e, lhs[0], rhs[0][index]);
        // With AVX2's 16 registers LLVM would spill a sum, so the last weights are loaded again for
        // each row. Only a volatile load is kept from being shared between the rows.
        if (index == registers - 1)
          rhs[1][index] = LLVM::LoadOp::create(e, tile.getOperandType(),
                                               microkernel.getRhs(index * lanes, iteration + 1),
                                               /*alignment=*/1U, /*isVolatile=*/true);
        Value second = instructions.multiply(e, lhs[1], rhs[1][index]);
        Value &sum = sums[row * registers + index];
        sum = instructions.widen(e, sum, e.make<arith::AddIOp>(first, second));
      }
    }
    return sums;
  }

  WordInstructions instructions;
  std::optional<Band> band;
  std::unique_ptr<BandFallback> fallback;
};

class VpmaddubswDot final : public Multiplier {
public:
  VpmaddubswDot(Geometry geometry, WordInstructions instructions)
      : Multiplier(std::move(geometry)), instructions(instructions) {
    dot.accumulate = [=](ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs) {
      return instructions.widen(builder, sums, instructions.multiply(builder, lhs, rhs));
    };
  }

  int64_t getExactSpan(const Tensor *weights, int64_t axis) const override {
    return !weights || canWordSaturate(*weights, axis) ? kBandWidth : kFullSpan;
  }

  /// The band clamps a whole register of tuples at a time.
  int64_t getReadLength(bool hasBand) const override {
    return geometry.tupleSize * (hasBand ? geometry.lanes : 1);
  }

  std::vector<Table> makeTables(const Tensor &matrix, const Panels &panels,
                                bool hasBand) const override {
    std::vector<Table> tables;
    auto add = [&](StringRef name, std::optional<Tensor> data) {
      if (data)
        tables.push_back({name, std::move(*data)});
    };
    // The band copies the segments of a row into one, so a pair may then span two of them.
    if (!hasBand || !isTooNarrowForBand(panels.columns))
      add(kPairsTable, findIterationPairs(matrix, panels, /*spansSegments=*/hasBand,
                                          hasBand ? kBandWidth : kFullSpan));
    if (hasBand)
      add(kRepairsTable, Repair::list(matrix, panels));
    return tables;
  }

  std::unique_ptr<TileEmitter> start(Emitter &e, const ProductSetup &setup) const override {
    return std::make_unique<VpmaddubswTileEmitter>(e, setup, dot, instructions);
  }

private:
  WordInstructions instructions;
  Dot dot;
};

} // namespace

std::shared_ptr<const Multiplier> qc::makeVpmaddubswDot(int64_t lanes, std::vector<Tile> tiles,
                                                        WordInstructions instructions) {
  return std::make_shared<VpmaddubswDot>(
      Geometry{Geometry::Lhs::U8, lanes, /*tupleSize=*/4, std::move(tiles)}, instructions);
}
