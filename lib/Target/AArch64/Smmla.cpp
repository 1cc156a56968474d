// A register of sums is a square of two rows and two columns: r0c0 r0c1 r1c0 r1c1. One step takes 8
// terms, which are two tuples. In the copies, each step's registers follow each other.

#include "Smmla.h"

#include "Microkernels/Microkernel.h"
#include "Microkernels/PackedStrip.h"
#include "Microkernels/Repacking.h"
#include "quantc/Emitter/Shuffles.h"

using namespace mlir;
using namespace mlir::qc;
using Values = Emitter::Values;

static constexpr int64_t kRegisterBytes = 16, kStepTerms = 8;
static constexpr int64_t kTileRows = 4, kRowPairs = kTileRows / 2, kColumnPairs = kPanelColumns / 2;
/// Copying a strip takes as long as `smmla` saves on five rows.
static constexpr int64_t kFewestRows = 8;

static VectorType getRegisterOf(Type element) {
  return VectorType::get(kRegisterBytes / getByteWidth(element), element);
}

/// Both advance `pointer` past the registers.
static Values loadRegisters(Emitter &e, Type element, Value &pointer, int64_t count) {
  return llvm::map_to_vector(llvm::seq(count), [&](int64_t) {
    Value next = e.advance(pointer, e.getI8Type(), e.size(kRegisterBytes));
    return e.load(getRegisterOf(element), std::exchange(pointer, next));
  });
}

static void storeRegisters(Emitter &e, ArrayRef<Value> registers, Value &pointer) {
  for (Value each : registers) {
    e.store(each, pointer);
    pointer = e.advance(pointer, e.getI8Type(), e.size(kRegisterBytes));
  }
}

/// Takes 16 bytes of each row, and stores the operands of two steps.
static void storeRowPairs(Emitter &e, ArrayRef<Value> rows, Value &to) {
  for (int64_t step : {0, 1})
    for (int64_t pair : llvm::seq(kRowPairs))
      storeRegisters(
          e, zip(e, rows[2 * pair], rows[2 * pair + 1], kStepTerms, kRegisterBytes, step), to);
}

/// Takes two tuples of four columns, and stores their two operands for one step.
static void storeColumnPairs(Emitter &e, Value first, Value second, Value &to) {
  for (int64_t pair : {0, 1})
    storeRegisters(e, zip(e, first, second, kStepTerms / 2, kRegisterBytes, pair), to);
}

/// Adds one step to `sums`, and advances both pointers past it.
static void addStep(Emitter &e, DotInstruction smmla, Value &rows, Value &columns,
                    MutableArrayRef<Value> sums) {
  Values left = loadRegisters(e, e.getI8Type(), rows, kRowPairs);
  Values right = loadRegisters(e, e.getI8Type(), columns, llvm::size(sums) / kRowPairs);
  for (auto [index, sum] : llvm::enumerate(sums))
    sum = smmla(e, sum, left[index / right.size()], right[index % right.size()]);
}

namespace {

/// Where a microkernel stores its tile.
struct Results {
  Results(Emitter &e, const Index &height, const TileOperands &operands)
      : start(operands.sums), stride(e.size(operands.sumsStride)), height(height) {}

  /// Sorts squares of sums into their rows.
  void store(Emitter &e, ArrayRef<Value> squares, const Index &firstColumn) const {
    Type element = getElementTypeOrSelf(squares.front());
    int64_t pairs = llvm::size(squares) / kRowPairs;
    for (int64_t row : llvm::seq(kTileRows)) {
      e.when(e.size(row).isLess({e, height}), [&] {
        Value to = e.advance(start, element, Index(e, stride) * row + firstColumn);
        for (int64_t pair = row / 2 * pairs; pair < (row / 2 + 1) * pairs; pair += 2)
          storeRegisters(e, zip(e, squares[pair], squares[pair + 1], 2, 4, row % 2), to);
      });
    }
  }

  Value start, stride, height;
};

class ByteCopies final : public Repacking {
public:
  ByteCopies(Emitter &e, const ProductSetup &setup, DotInstruction smmla)
      : Repacking(e, setup), smmla(smmla),
        steps(Dim::ceilDiv(panels.getIterations(), 2) * panels.segments) {}

  /// Rows are copied two steps at a time, so there is room for one more.
  Dim getTileBytes() const override { return (steps + 1) * kRowPairs * kRegisterBytes; }
  Dim getStripBytes() const override { return steps * kColumnPairs * kRegisterBytes; }

  void copyTile(const TileRows &tile, Value to) override {
    TileOperands operands = tile.operands;
    operands.height = tile.height;
    operands.auxiliary = to;
    Microkernel::call(e, panels, kTileRows, operands, emitTileCopy, "pairs");
  }

  void copyStrip(const Strip &strip, Value to) override {
    Value from = strip.panels, tuples = e.size(panels.getIterations()),
          segments = e.size(panels.segments);
    callShared(e, "pair_columns", "pair_columns", {&from, &to, &tuples, &segments},
               [&](Emitter &e) { emitStripCopy(e, from, to, {e, tuples}, {e, segments}); });
  }

  void multiply(const Index &height, const TileOperands &given, Value rows, Value strip) override {
    Results results(e, height, given);
    TileOperands operands = given;
    Value count = (Index(e, given.iterations) + 1) / 2 * panels.segments;
    callShared(
        e, "tile_i8_4x16", "smmla",
        {&rows, &strip, &count, &results.start, &results.stride, &results.height,
         &operands.prefetch, &operands.prefetchStride, &operands.initialSums},
        [&](Emitter &e) {
          Values state = startSums(e, operands.initialSums);
          state.append({rows, strip});
          state = e.loop(e.size(0), {e, count}, 1, state, [&](const Index &step, Values now) {
            if (operands.prefetch)
              e.prefetch(e.advance(operands.prefetch, e.getI8Type(),
                                   step * 2 * Index(e, operands.prefetchStride)));
            addStep(e, smmla, now.end()[-2], now.back(), MutableArrayRef(now).drop_back(2));
            return now;
          });
          results.store(e, ArrayRef(state).drop_back(2), e.size(0));
        });
  }

private:
  static Values startSums(Emitter &e, Value initial) {
    if (!initial)
      return Values(kRowPairs * kColumnPairs, e.constant(getRegisterOf(e.getI32Type()), 0));
    Values row = loadRegisters(e, e.getI32Type(), initial, kColumnPairs / 2);
    return llvm::map_to_vector(llvm::seq(kRowPairs * kColumnPairs), [&](int64_t index) {
      Value columns = row[index % kColumnPairs / 2];
      return zip(e, columns, columns, 2, 4, index % 2);
    });
  }

  /// A segment of an odd number of steps stores one too many, which the next segment replaces.
  static void emitTileCopy(Microkernel &microkernel) {
    Emitter &e = microkernel.e;
    Index tuples(e, microkernel.operands.iterations);
    microkernel.forEachSegment(
        microkernel.operands.auxiliary, [&](const Index &, ValueRange start) {
          e.loop(e.size(0), tuples, 4, start, [&](const Index &tuple, Values to) {
            Values rows = llvm::map_to_vector(llvm::seq(kTileRows), [&](int64_t row) {
              return e.load(getRegisterOf(e.getI8Type()), microkernel.getLhs(row, tuple));
            });
            storeRowPairs(e, rows, to.front());
            return to;
          });
          return Values{e.advance(start.front(), e.getI8Type(),
                                  (tuples + 1) / 2 * (kRowPairs * kRegisterBytes))};
        });
  }

  /// If a segment has an odd number of tuples, zeros fill its last step.
  static void emitStripCopy(Emitter &e, Value from, Value to, const Index &tuples,
                            const Index &segments) {
    constexpr int64_t kRegisters = kPanelColumns / 4;
    Values zeros(kRegisters, e.constant(getRegisterOf(e.getI8Type()), 0));
    auto copySteps = [&](const Index &count, bool isWhole, ValueRange pointers) {
      return e.loop(e.size(0), count, 1, pointers, [&](const Index &, Values at) {
        Values first = loadRegisters(e, e.getI8Type(), at[0], kRegisters);
        Values second = isWhole ? loadRegisters(e, e.getI8Type(), at[0], kRegisters) : zeros;
        for (auto [a, b] : llvm::zip_equal(first, second))
          storeColumnPairs(e, a, b, at[1]);
        return at;
      });
    };
    e.loop(e.size(0), segments, 1, {from, to}, [&](const Index &, ValueRange pointers) {
      return copySteps(tuples % 2, false, copySteps(tuples / 2, true, pointers));
    });
  }

  DotInstruction smmla;
  Dim steps;
};

/// Each block has sums of its own beside the results, so the tile is done in two halves of 8
/// columns. In the copies, a block's steps are followed by its factors, which are repeated to match
/// the squares.
class PackedCopies final : public Repacking {
public:
  PackedCopies(Emitter &e, const ProductSetup &setup, DotInstruction smmla)
      : Repacking(e, setup), smmla(smmla), format(*panels.packed), factors(listFactors(setup)),
        blockBytes((format.blockSize / kStepTerms + llvm::size(factors)) * kRegisterBytes) {}

  Dim getTileBytes() const override { return panels.getIterations() * kRowPairs * blockBytes; }
  Dim getStripBytes() const override { return panels.getIterations() * kColumnPairs * blockBytes; }

  void copyTile(const TileRows &tile, Value to) override {
    Value from = tile.operands.lhs, stride = e.size(tile.operands.layout.rowStride),
          height = tile.height, blocks = tile.operands.iterations;
    call("pair_rows", {&from, &stride, &height, &blocks, &to}, [&](Emitter &e) {
      e.loop(e.size(0), {e, blocks}, 1, to, [&](const Index &block, ValueRange start) {
        return Values{copyRowBlock(e, start.front(), [&](int64_t row) {
          return e.advance(from, e.getI8Type(),
                           (Index(e, height) + -1).min(row) * Index(e, stride) +
                               block * format.getRowBlockBytes());
        })};
      });
    });
  }

  void copyStrip(const Strip &strip, Value to) override {
    PackedOperands operands(e, setup, strip);
    call("pair_codes", operands.listAfter(&to), [&](Emitter &e) {
      PackedStrip weights(e, setup, operands);
      for (int64_t firstRegister : {0, 2})
        to = e.loop(e.size(0), {e, operands.blocks}, 1, to, [&](const Index &block, ValueRange at) {
                return Values{copyColumnBlock(e, weights, firstRegister, block, at.front())};
              }).front();
    });
  }

  void multiply(const Index &height, const TileOperands &given, Value rows, Value strip) override {
    Results results(e, height, given);
    Value blocks = given.iterations;
    call("blocks_smmla_4x16",
         {&rows, &strip, &blocks, &results.start, &results.stride, &results.height},
         [&](Emitter &e) {
           e.loop(e.size(0), e.size(kPanelColumns), 2 * kHalfPairs, strip,
                  [&](const Index &column, ValueRange half) {
                    Values state(kRowPairs * kHalfPairs,
                                 e.constant(getRegisterOf(e.getF32Type()), 0));
                    state.append({rows, half.front()});
                    state = e.loop(e.size(0), {e, blocks}, 1, state,
                                   [&](const Index &, ValueRange now) { return addBlock(e, now); });
                    results.store(e, ArrayRef(state).drop_back(2), column);
                    return Values{state.back()};
                  });
         });
  }

private:
  static constexpr int64_t kHalfPairs = kColumnPairs / 2;

  void call(StringRef kind, ArrayRef<Value *> parameters, function_ref<void(Emitter &)> emitBody) {
    callShared(e, kind, kind.str() + describePackedWeights(setup), parameters, emitBody);
  }

  /// `locate` gives the start of a row's block. Returns the end of the copy.
  Value copyRowBlock(Emitter &e, Value to, function_ref<Value(int64_t row)> locate) const {
    to = e.loop(e.size(0), e.size(format.blockSize), kRegisterBytes, to,
                [&](const Index &at, Values next) {
                  Values rows = llvm::map_to_vector(llvm::seq(kTileRows), [&](int64_t row) {
                    return e.load(getRegisterOf(e.getI8Type()),
                                  e.advance(locate(row), e.getI8Type(), at));
                  });
                  storeRowPairs(e, rows, next.front());
                  return next;
                })
             .front();
    for (Factor factor : factors) {
      auto load = [&](int64_t row) {
        return e.splat(loadRowFactor(e, format, locate(row), factor), 2);
      };
      for (int64_t row = 0; row < kTileRows; row += 2)
        storeRegisters(e, joinLanes(e, {load(row), load(row + 1)}), to);
    }
    return to;
  }

  /// Copies one block of the 8 columns in two registers. Returns the end of the copy.
  Value copyColumnBlock(Emitter &e, PackedStrip &weights, int64_t firstRegister, const Index &block,
                        Value to) const {
    to = e.loop(e.size(0), e.size(weights.steps), 1, to, [&](const Index &step, Values next) {
            std::array halves = {weights.unpack(firstRegister, block, step),
                                 weights.unpack(firstRegister + 1, block, step)};
            for (int64_t tuple = 0; tuple < weights.stepTuples; tuple += 2)
              for (const Values &tuples : halves)
                storeColumnPairs(e, tuples[tuple], tuples[tuple + 1], next.front());
            return next;
          }).front();
    for (Factor factor : factors) {
      for (int64_t reg : {firstRegister, firstRegister + 1}) {
        Value floats = weights.loadFactor(reg, block, factor);
        storeRegisters(e, {zip(e, floats, floats, 2, 4, 0), zip(e, floats, floats, 2, 4, 1)}, to);
      }
    }
    return to;
  }

  /// `state` is the results, and the pointers into both copies.
  Values addBlock(Emitter &e, Values state) const {
    constexpr int64_t kMostUnrolled = 4;
    Values sums(kRowPairs * kHalfPairs, e.constant(getRegisterOf(e.getI32Type()), 0));
    sums.append(state.end() - 2, state.end());
    int64_t steps = format.blockSize / kStepTerms, unrolled = std::gcd(steps, kMostUnrolled);
    sums = e.loop(e.size(0), e.size(steps), unrolled, sums, [&](const Index &, Values now) {
      for (int64_t step = 0; step < unrolled; ++step)
        addStep(e, smmla, now.end()[-2], now.back(), MutableArrayRef(now).drop_back(2));
      return now;
    });
    Value &columns = state.back() = sums.pop_back_val();
    Value &rows = state.end()[-2] = sums.pop_back_val();
    auto loadFactors = [&](Value &from, int64_t pairs) {
      SmallVector<Values> ofPairs(pairs);
      for (size_t left = factors.size(); left > 0; --left)
        for (auto [list, floats] :
             llvm::zip(ofPairs, loadRegisters(e, e.getF32Type(), from, pairs)))
          list.push_back(floats);
      return ofPairs;
    };
    SmallVector<Values> ofRows = loadFactors(rows, kRowPairs);
    SmallVector<Values> ofColumns = loadFactors(columns, kHalfPairs);
    for (size_t index : llvm::seq(sums.size()))
      state[index] = addScaledBlock(e, state[index], sums[index], factors,
                                    ofRows[index / kHalfPairs], ofColumns[index % kHalfPairs]);
    return state;
  }

  DotInstruction smmla;
  const PackedFormat &format;
  SmallVector<Factor, 3> factors;
  /// What one block of a pair of rows or of columns takes.
  int64_t blockBytes;
};

} // namespace

std::shared_ptr<const Multiplier> qc::addSmmlaForBytes(std::shared_ptr<const Multiplier> sdot,
                                                       DotInstruction smmla) {
  return makeRepacking(
      std::move(sdot), kFewestRows, kRegisterBytes, [=](Emitter &e, const ProductSetup &setup) {
        return setup.hasInt64Sums ? nullptr : std::make_unique<ByteCopies>(e, setup, smmla);
      });
}

std::shared_ptr<const Multiplier> qc::addSmmlaForPacked(std::shared_ptr<const Multiplier> sdot,
                                                        DotInstruction smmla) {
  return makeRepacking(
      std::move(sdot), kFewestRows, kRegisterBytes, [=](Emitter &e, const ProductSetup &setup) {
        return setup.panels.packed->isInteger ? std::make_unique<PackedCopies>(e, setup, smmla)
                                              : nullptr;
      });
}
