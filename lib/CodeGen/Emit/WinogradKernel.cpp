// A convolution of 3 x 3 by Winograd's algorithm, which finds a patch of 2 x 2 results with 16
// multiplications for each channel, in place of 36. Along one axis, for inputs d and weights g:
//
//     term   of the inputs   of the weights   twice the results
//     0      d0 - d2         2 g0             m0 + m1 + m2
//     1      d1 + d2         g0 + g1 + g2     m1 - m2 - m3
//     2      d2 - d1         g0 - g1 + g2
//     3      d1 - d3         2 g2
//
// where each m is the product of a term's two factors. Doing so along both axes gives 16 terms.
// Their factors fit 16 bits, so all is exact. Summed over the channels, each term is a product of
// matrices, with a row for each patch.
//
// Transformed weights take 32 bytes for 9. So they are not stored: each task makes those of its
// strip, and shares that work among its patches.

#include "Kernels.h"
#include "RowBlocks.h"
#include "quantc/Target/Multiplier.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Values = Emitter::Values;

static constexpr int64_t kWindow = 3, kPatch = 2, kSide = 4, kTerms = kSide * kSide;

static int64_t roundUp(int64_t value, int64_t step) {
  return llvm::divideCeilSigned(value, step) * step;
}

namespace {

/// The three transforms, which are the columns of the table above.
struct Transforms {
  Value add(Value a, Value b) const { return e.make<arith::AddIOp>(a, b); }
  Value sub(Value a, Value b) const { return e.make<arith::SubIOp>(a, b); }

  Values ofInputs(ArrayRef<Value> d) const {
    return {sub(d[0], d[2]), add(d[1], d[2]), sub(d[2], d[1]), sub(d[1], d[3])};
  }
  Values ofWeights(ArrayRef<Value> g) const {
    Value ends = add(g[0], g[2]);
    return {add(g[0], g[0]), add(ends, g[1]), sub(ends, g[1]), add(g[2], g[2])};
  }
  Values ofSums(ArrayRef<Value> m) const {
    return {add(add(m[0], m[1]), m[2]), sub(sub(m[1], m[2]), m[3])};
  }

  /// Transforms a square along its rows, and then along its columns.
  void apply(Values (Transforms::*transform)(ArrayRef<Value>) const, int64_t side,
             function_ref<Value(int64_t row, int64_t column)> read,
             function_ref<void(int64_t row, int64_t column, Value)> write) const {
    SmallVector<Values> rows;
    for (int64_t row : llvm::seq(side))
      rows.push_back((this->*transform)(
          llvm::map_to_vector(llvm::seq(side), [&](int64_t column) { return read(row, column); })));
    for (int64_t column : llvm::seq<int64_t>(llvm::size(rows.front()))) {
      Values results = (this->*transform)(
          llvm::map_to_vector(rows, [&](const Values &row) { return row[column]; }));
      for (auto [row, result] : llvm::enumerate(results))
        write(static_cast<int64_t>(row), column, result);
    }
  }

  Emitter &e;
};

/// A matrix for each term, in the thread's scratch memory.
struct Planes {
  /// A gap of one cache line keeps the matrices from competing for the same sets of the cache.
  Planes(NestEmitter &e, Type element, int64_t elements, int64_t &scratchBytes)
      : e(e), element(element),
        start(e.advance(e.getScratch(), e.getI8Type(), e.size(scratchBytes))),
        stride(roundUp(elements, QC_ALIGNMENT) + QC_ALIGNMENT / getByteWidth(element)) {
    scratchBytes += kTerms * stride * getByteWidth(element);
  }

  Value at(const Index &term, const Index &offset) const {
    return e.advance(start, element, term * stride + offset);
  }
  Value at(int64_t row, int64_t column, const Index &offset) const {
    return at(e.size(row * kSide + column), offset);
  }

  Emitter &e;
  Type element;
  Value start;
  int64_t stride;
};

class WinogradEmitter {
public:
  WinogradEmitter(NestEmitter &e, plan::WinogradOp op)
      : e(e), op(op), transforms{e}, input(Access::of(op.getInput())),
        geometry(e.target.int16Multiplier->geometry),
        tile{op.getSchedule().getTileRows(), op.getSchedule().getTilePanels()},
        channels(op.getChannels()), columns(tile.getColumns()), lineAxis(e.shape.size() - 3),
        words(VectorType::get(2 * geometry.lanes, e.getI16Type())),
        rowLength(roundUp(channels, words.getNumElements())),
        maxPatches(op.getSchedule().getBlockRows()),
        panels{&geometry, tile, channels, /*segments=*/1, columns},
        inputs(e, e.getI16Type(), maxPatches * rowLength, scratchBytes),
        weights(e, e.getI16Type(), channels * columns, scratchBytes),
        sums(e, e.getI32Type(), maxPatches * columns, scratchBytes),
        results(e.advance(e.getScratch(), e.getI8Type(), e.size(scratchBytes))) {
    e.reserveScratch(scratchBytes +
                     kPatch * kPatch * maxPatches * columns * int64_t{sizeof(int32_t)});
  }

  /// A task is a block of patches times a strip.
  void emit() {
    Dim lines = Dim::ceilDiv(e.shape[lineAxis], kPatch);
    Dim patchesInLine = Dim::ceilDiv(e.shape[lineAxis + 1], kPatch);
    Dim strips = Dim::ceilDiv(e.shape.back(), columns);
    Dims grid(ArrayRef(e.shape).take_front(lineAxis));
    Dim across = Dim::ceilDiv(patchesInLine, maxPatches);
    SizeTable &sizes = e.getLibrary().getSizes();
    Dim width = sizes.abbreviate("block_width", Dim::max(Dim::ceilDiv(patchesInLine, across), 1));
    Dim down = Dim::max(Dim::ceilDiv(lines, Dim::floorDiv(maxPatches, width)),
                        Dim::ceilDiv(countWantedTasks(sizes), product(grid) * across * strips));
    Dim height = sizes.abbreviate("block_lines", Dim::ceilDiv(lines, down));
    grid.append({Dim::ceilDiv(lines, height), across, strips});
    tiles = e.target.int16Multiplier->start(e, {panels, {tile.rows}, columns});

    Value hasInputs = e.makeVariable(e.getI1Type());
    e.forEachTask(grid, [&](SmallVector<Index> task) {
      Index line = task[lineAxis] * height, patch = task[lineAxis + 1] * width;
      Block block = {task, (e.size(lines) - line).min(height),
                     (e.size(patchesInLine) - patch).min(width)};
      block.corner[lineAxis] = line * kPatch;
      block.corner[lineAxis + 1] = patch * kPatch;
      block.corner.back() = task.back() * columns;
      // The tasks of a block follow each other, so only the first need transform its inputs.
      e.when(
          e.make<arith::AndIOp>(e.size(0).isLess(task.back()), e.load(e.getI1Type(), hasInputs)),
          [] {}, [&] { transformInputs(block); });
      e.store(e.constant(e.getI1Type(), 1), hasInputs);
      transformWeights(block);
      multiply(block);
      e.loop(e.size(0), block.lines, 1, [&](const Index &at) { finishLine(block, at); });
    });
    tiles->finish();
  }

private:
  struct Block {
    /// Its first point in the nest.
    SmallVector<Index> corner;
    /// Its lines of patches, and the patches in each.
    Index lines, width;
  };

  /// Where a patch's inputs lie along one axis. If the patch has only one result there, its last
  /// input does not exist, and plays no part in that result.
  SmallVector<Index> findInputs(size_t axis, const Index &first) {
    return llvm::map_to_vector(llvm::seq(kSide), [&](int64_t each) {
      Index position = first + each;
      return (each < kWindow ? position : position.min(e.shape[axis] + 1)) * input.strides[axis];
    });
  }

  void transformInputs(const Block &block) {
    Value image = e.getAddress(input, ArrayRef(block.corner).take_front(lineAxis));
    // Only the term that adds four inputs changes when each has the zero point subtracted.
    Value excess = e.constant(words, 0);
    if (op.getLhsZeroPoint()) {
      Value start = e.load(e.getI8Type(), e.getAddress(Access::of(op.getLhsZeroPoint()), {}));
      start = e.splat(e.make<arith::ExtUIOp>(e.getI16Type(), start), words.getNumElements());
      excess = e.make<arith::MulIOp>(start, e.constant(words, 4));
    }
    e.loop(e.size(0), block.lines, 1, [&](const Index &line) {
      SmallVector<Index> down = findInputs(lineAxis, block.corner[lineAxis] + line * kPatch);
      e.loop(e.size(0), block.width, 1, [&](const Index &patch) {
        SmallVector<Index> across =
            findInputs(lineAxis + 1, block.corner[lineAxis + 1] + patch * kPatch);
        Index start = (line * block.width + patch) * rowLength;
        e.loop(e.size(0), e.size(channels), words.getNumElements(), [&](const Index &channel) {
          auto read = [&](int64_t row, int64_t column) {
            Value address = e.advance(image, input.element, down[row] + across[column] + channel);
            return e.make<arith::ExtUIOp>(words, e.load(words.clone(e.getI8Type()), address));
          };
          transforms.apply(
              &Transforms::ofInputs, kSide, read, [&](int64_t row, int64_t column, Value factors) {
                e.store(row == 1 && column == 1 ? transforms.sub(factors, excess) : factors,
                        inputs.at(row, column, start + channel));
              });
        });
      });
    });
  }

  Value getStrip(const Block &block) {
    Value matrix =
        e.getAddress(Access::of(op.getPanels()), ArrayRef(block.corner).take_front(lineAxis));
    return e.advance(matrix, e.getI8Type(), block.corner.back() * (kWindow * kWindow * channels));
  }

  /// Each tuple of four bytes gives two tuples of two words.
  void transformWeights(const Block &block) {
    constexpr int64_t kTupleBytes = 4;
    Value strip = getStrip(block);
    auto halves = VectorType::get(geometry.lanes * kTupleBytes, e.getI8Type());
    e.loop(e.size(0), e.size(columns), geometry.lanes, [&](const Index &column) {
      Index panel = column / kPanelColumns * (kPanelColumns * channels);
      Index inPanel = column % kPanelColumns;
      e.loop(e.size(0), e.size(channels), kTupleBytes, [&](const Index &channel) {
        Index from = panel * (kWindow * kWindow) + channel * kPanelColumns + inPanel * kTupleBytes;
        for (int64_t half : llvm::seq<int64_t>(2)) {
          auto read = [&](int64_t line, int64_t tap) {
            Index offset = from + (line * kWindow + tap) * channels * kPanelColumns;
            return widenHalf(e.load(halves, e.advance(strip, e.getI8Type(), offset)), half);
          };
          Index to = panel + (channel + 2 * half) * kPanelColumns + inPanel * 2;
          transforms.apply(&Transforms::ofWeights, kWindow, read,
                           [&](int64_t row, int64_t term, Value factors) {
                             e.store(factors, weights.at(row, term, to));
                           });
        }
      });
    });
  }

  /// The first or the last two bytes of each tuple, as words. Putting each into both halves of its
  /// word, and shifting, moves no byte out of its tuple, which is what processors do fastest.
  Value widenHalf(Value tuples, int64_t half) {
    auto order = llvm::map_to_vector(llvm::seq(2 * words.getNumElements()), [&](int64_t byte) {
      return byte / 4 * 4 + 2 * half + byte % 4 / 2;
    });
    Value twice =
        e.make<vector::BitCastOp>(words, e.make<vector::ShuffleOp>(tuples, tuples, order));
    return e.make<arith::ShRSIOp>(twice, e.constant(words, 8));
  }

  /// All tiles are whole. The rows past the last patch give sums that nothing reads.
  void multiply(const Block &block) {
    Index zero = e.size(0), patches = block.lines * block.width;
    // If the next strip is to be prefetched, each call of the microkernel takes an equal part of
    // it.
    int64_t stripBytes = kWindow * kWindow * channels * columns;
    Value nextStrip = e.advance(getStrip(block), e.getI8Type(), e.size(stripBytes));
    Index tileCount = (patches + (tile.rows - 1)) / tile.rows;
    Index iterations = tileCount * (panels.getIterations() * kTerms);
    Index stride = (iterations + (stripBytes - 1)) / iterations;
    e.loop(zero, e.size(kTerms), 1, [&](const Index &term) {
      e.loop(zero, patches, tile.rows, [&](const Index &row) {
        TileOperands operands = {{rowLength},
                                 inputs.at(term, row * rowLength),
                                 weights.at(term, zero),
                                 e.size(panels.getIterations()),
                                 sums.at(term, row * columns),
                                 columns};
        if (op.getSchedule().getPrefetchWeights()) {
          Index call = term * tileCount + row / tile.rows;
          operands.prefetch =
              e.advance(nextStrip, e.getI8Type(), call * stride * panels.getIterations());
          operands.prefetchStride = stride;
        }
        tiles->multiply({zero, row, e.size(tile.rows), operands}, {zero, zero, operands.panels},
                        operands);
      });
    });
  }

  /// A line of patches gives two lines of results.
  void finishLine(const Block &block, const Index &line) {
    auto type = VectorType::get(geometry.lanes, e.getI32Type());
    auto getResults = [&](const Index &row, const Index &offset) {
      return e.advance(results, e.getI32Type(), row * (kPatch * maxPatches * columns) + offset);
    };
    e.loop(e.size(0), block.width, 1, [&](const Index &patch) {
      e.loop(e.size(0), e.size(columns), geometry.lanes, [&](const Index &column) {
        Index from = (line * block.width + patch) * columns + column;
        transforms.apply(
            &Transforms::ofSums, kSide,
            [&](int64_t row, int64_t term) { return e.load(type, sums.at(row, term, from)); },
            [&](int64_t row, int64_t pixel, Value fourfold) {
              e.store(e.make<arith::ShRSIOp>(fourfold, e.constant(type, 2)),
                      getResults(e.size(row), (patch * kPatch + pixel) * columns + column));
            });
      });
    });
    SmallVector<Index> corner = block.corner;
    Index first = corner[lineAxis] + line * kPatch;
    Index pixels = (e.size(e.shape[lineAxis + 1]) - corner[lineAxis + 1]).min(block.width * kPatch);
    e.loop(e.size(0), (e.size(e.shape[lineAxis]) - first).min(kPatch), 1, [&](const Index &row) {
      corner[lineAxis] = first + row;
      e.finishTile(corner, pixels, getResults(row, e.size(0)), columns);
    });
  }

  NestEmitter &e;
  plan::WinogradOp op;
  Transforms transforms;
  Access input;
  const Geometry &geometry;
  Tile tile;
  /// `columns` counts those of one strip.
  int64_t channels, columns;
  size_t lineAxis;
  /// The type of one register of 16-bit factors.
  VectorType words;
  /// The number of factors in a row of `inputs`, and the most rows that it has.
  int64_t rowLength, maxPatches;
  /// The layout of one term's transformed weights.
  Panels panels;
  int64_t scratchBytes = 0;
  Planes inputs, weights, sums;
  /// Room for the results of two lines of pixels.
  Value results;
  std::unique_ptr<TileEmitter> tiles;
};

} // namespace

LogicalResult codegen::checkSchedule(plan::WinogradOp op, const Target &target) {
  Tile tile = {op.getSchedule().getTileRows(), op.getSchedule().getTilePanels()};
  if (target.prefersWinogradForBytes &&
      llvm::is_contained(target.int16Multiplier->geometry.tiles, tile))
    return success();
  return op.emitOpError() << "has a tile that " << target.name << " lacks";
}

void codegen::emitAnchor(NestEmitter &e, plan::WinogradOp op) { WinogradEmitter(e, op).emit(); }
