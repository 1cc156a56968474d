// The loops around a product's tiles, and its epilogue.

#include "Band.h"
#include "Pointwise.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

/// The rows that meet each group of panels in turn should stay in the second-level cache.
static constexpr int64_t kBlockBytes = int64_t{512} * 1024;
static constexpr int64_t kMaxBlockRows = 384;
/// A sum of this many products of bytes cannot leave 32 bits.
static constexpr int64_t kSafeDepth = 32768;

namespace {

class ProductEmitter {
public:
  explicit ProductEmitter(KernelEmitter &e)
      : e(e), kernel(e.kernel), panels(*kernel.panels), tile(panels.tile),
        rowAxis(kernel.shape.size() - 2), rows(kernel.shape[rowAxis]),
        tileColumns(tile.panels * kPanelColumns),
        element(getElementTypeOrSelf(kernel.terms[kernel.anchor].op->getResult(0))),
        sums(e.allocate(element, tile.rows * tileColumns)), registers(e) {}

  /// A task is a block of rows times a group of panels. Where rows are not evenly spaced but meet
  /// one matrix, as in the lines of an image, a block takes several lines.
  void emit() {
    int64_t rowBytes =
        panels.depth.getConstant().value_or(1) * panels.runs * getByteWidth(kernel.lhs.element);
    int64_t blockRows = std::min(kBlockBytes / std::max<int64_t>(rowBytes, 1), kMaxBlockRows);
    blockRows = std::max<int64_t>(blockRows / tile.rows, 1) * tile.rows;
    if (kernel.blockRows)
      blockRows = kernel.blockRows;
    Dims grid(ArrayRef(kernel.shape).drop_back(2));
    Dim lines = 1, blockLines = 1;
    if (!kernel.blockRows && !grid.empty() && kernel.rhs.strides[rowAxis - 1] == 0) {
      blockLines = Dim::max(Dim::floorDiv(blockRows, rows), 1);
      lines = std::exchange(grid.back(), Dim::floorDiv(grid.back() + blockLines - 1, blockLines));
    }
    grid.append({Dim::ceilDiv(rows, blockRows), panels.getGroups()});
    Value isFirstTask = e.allocate(e.getI1Type(), 1);
    e.store(e.constant(e.getI1Type(), 1), isFirstTask);
    if (kernel.bandStart.buffer) {
      Dim maxRows = Dim::min(rows, blockRows), maxLines = Dim::min(lines, blockLines);
      band.emplace(e, maxRows * maxLines, Dim::ceilDiv(maxRows, tile.rows) * maxLines);
    }
    e.forEachTask(grid, [&](SmallVector<Index> task) {
      Index group = task.pop_back_val(), firstRow = task.pop_back_val() * blockRows;
      Block block = {task, e.size(1), firstRow, (e.size(rows) - firstRow).min(blockRows)};
      if (lines != 1) {
        block.batch.back() = task.back() * blockLines;
        block.lines = (e.size(lines) - block.batch.back()).min(blockLines);
      }
      if (band) {
        // The tasks of a block follow each other.
        e.when(e.make<arith::OrIOp>(group.isEqual(0), e.load(e.getI1Type(), isFirstTask)), [&] {
          forEachTile(block, [&](const PlacedTile &at) {
            band->confine(at.number, at.firstRow, at.height, getLhsOperands(at));
          });
        });
        e.store(e.constant(e.getI1Type(), 0), isFirstTask);
      }
      emitTask(block, group);
    });
    registers.release();
  }

private:
  struct Block {
    /// Of the first line.
    SmallVector<Index> batch;
    /// The same rows are taken from each line.
    Index lines, firstRow, rows;
  };

  struct PlacedTile {
    /// Of its first row, in the kernel's shape.
    SmallVector<Index> point;
    /// These count from the start of the block.
    Index number, firstRow;
    Index height;
  };

  Index countTilesInLine(const Block &block) const {
    return (block.rows + (tile.rows - 1)) / tile.rows;
  }

  void forEachTile(const Block &block, function_ref<void(const PlacedTile &)> body) {
    Index tilesInLine = countTilesInLine(block);
    e.loop(e.size(0), block.lines, 1, [&](const Index &line) {
      e.loop(e.size(0), tilesInLine, 1, [&](const Index &index) {
        SmallVector<Index> point = block.batch;
        if (!point.empty())
          point.back() = point.back() + line;
        Index row = index * tile.rows;
        point.push_back(block.firstRow + row);
        body({point, line * tilesInLine + index, line * block.rows + row,
              (block.rows - row).min(tile.rows)});
      });
    });
  }

  TileOperands getLhsOperands(const PlacedTile &at) {
    return {kernel.lhs.strides[rowAxis],        kernel.lhsRuns,
            e.getAddress(kernel.lhs, at.point), /*panels=*/{},
            e.size(panels.getSteps()),          sums};
  }

  void emitTask(const Block &block, const Index &group) {
    Dim groupElements = panels.getPanelElements() * tile.panels;
    Value rhs =
        e.advance(e.getAddress(kernel.rhs, block.batch), kernel.rhs.element, group * groupElements);
    Index tileCount = countTilesInLine(block) * block.lines;
    // Weights come from main memory, so the tiles share the work of prefetching the next group.
    int64_t stepBytes = panels.getStepDepth() * tileColumns * panels.dot->getRhsBytes();
    Index prefetchStride = (tileCount + (stepBytes - 1)) / tileCount;
    Value nextGroup = e.advance(rhs, kernel.rhs.element, e.size(groupElements));

    forEachTile(block, [&](const PlacedTile &at) {
      TileOperands operands = getLhsOperands(at);
      operands.panels = rhs;
      operands.unitState = registers.prepare(at.height);
      if (kernel.rhs.buffer->place == Buffer::Place::Weights && !operands.unitState) {
        Index share = prefetchStride * (panels.getSteps() * panels.runs);
        operands.prefetch = e.advance(nextGroup, e.getI8Type(), at.number * share);
        operands.prefetchStride = prefetchStride;
      }
      if (kernel.stepPairs.buffer)
        operands.stepPairs = e.getAddress(kernel.stepPairs, group);
      if (band)
        operands = band->redirect(operands, at.firstRow);
      if (element.isInteger(64))
        multiplyWide(at.height, operands);
      else
        multiply(at.height, operands);
      if (band)
        band->addExcess(at.number, operands, element);
      emitEpilogue(at.point, at.height, group * tileColumns);
    });
  }

  void multiply(const Index &height, const TileOperands &operands) {
    if (!operands.unitState)
      return callTile(height, operands, tile.rows);
    e.when(
        e.size(MatrixUnit::kRows).isLess(height), [&] { callTileFunction(e, tile.rows, operands); },
        [&] { callTileFunction(e, MatrixUnit::kRows, operands); });
  }

  /// Calls the function for the actual height, trying each that can occur from `candidate` down.
  void callTile(const Index &height, const TileOperands &operands, int64_t candidate) {
    auto call = [&] { callTileFunction(e, candidate, operands); };
    int64_t next = candidate - 1;
    if (std::optional<int64_t> known = rows.getConstant()) {
      candidate = std::min(candidate, *known);
      next = candidate == tile.rows ? *known % tile.rows : 0;
    }
    if (next == 0)
      return call();
    e.when(height.isEqual(candidate), call, [&] { callTile(height, operands, next); });
  }

  /// Sums pieces of the depth in 32 bits, and the pieces in 64.
  void multiplyWide(const Index &height, const TileOperands &whole) {
    Type i32 = e.getI32Type();
    auto forEachSum = [&](function_ref<Value(const Index &, Value address)> compute) {
      e.loop(e.size(0), height * tileColumns, kLanes, [&](const Index &at) {
        Value address = e.advance(sums, element, at);
        e.store(compute(at, address), address);
      });
    };
    forEachSum([&](const Index &, Value) { return e.constant(e.getVectorType(element), 0); });

    TileOperands piece = whole;
    piece.sums = e.allocate(i32, tile.rows * tileColumns);
    int64_t pieceSteps = kSafeDepth / panels.getStepDepth();
    e.loop(e.size(0), e.size(panels.getSteps()), pieceSteps, [&](const Index &step) {
      Index depth = step * panels.getStepDepth();
      piece.lhs = e.advance(whole.lhs, kernel.lhs.element, depth);
      piece.panels = e.advance(whole.panels, kernel.rhs.element, depth * kPanelColumns);
      piece.steps = (e.size(panels.getSteps()) - step).min(pieceSteps);
      multiply(height, piece);
      forEachSum([&](const Index &at, Value address) {
        Value narrow = e.load(e.getVectorType(i32), e.advance(piece.sums, i32, at));
        Value wide = emitCast(e, narrow, i32, element);
        return e.make<arith::AddIOp>(e.load(wide.getType(), address), wide);
      });
    });
  }

  void emitEpilogue(ArrayRef<Index> tileStart, const Index &height, const Index &firstColumn) {
    Index width = panels.columns.divideExactly(tileColumns)
                      ? e.size(tileColumns)
                      : (e.size(panels.columns) - firstColumn).min(tileColumns);
    Emitter::Span span = {e.size(0), width, panels.columns, std::min(e.getWidest(), tileColumns)};
    e.forEachVector(span, [&](const Index &column, Value mask) {
      e.loop(e.size(0), height, 1, [&](const Index &row) {
        Points points = {SmallVector<Index>(tileStart), rowAxis + 1, mask};
        points.first.back() = tileStart.back() + row;
        points.first.push_back(firstColumn + column);
        Value address = e.advance(sums, element, row * tileColumns + column);
        e.finishPoints(points, e.load(e.getVectorType(element), address));
      });
    });
  }

  KernelEmitter &e;
  const Kernel &kernel;
  const Panels &panels;
  Tile tile;
  size_t rowAxis;
  Dim rows;
  int64_t tileColumns;
  Type element;
  /// One tile of results.
  Value sums;
  MatrixRegisters registers;
  std::optional<Band> band;
};

} // namespace

void codegen::emitProduct(KernelEmitter &e) { ProductEmitter(e).emit(); }

Step codegen::emitBareLoop(MLIRContext *context, const Dot &dot, SizeTable &sizes,
                           FunctionLibrary &library) {
  // A panel is then 4 KB, and a tile's operands fit any first-level cache.
  constexpr int64_t kDepthBytes = 256, kRepeats = 1024;
  int64_t depth = kDepthBytes / dot.getRhsBytes();
  Tile tile = dot.tiles.front();
  int64_t columns = tile.panels * kPanelColumns;
  Kernel kernel;
  kernel.panels = std::make_shared<Panels>(dot, depth, 1, columns);
  KernelEmitter e(context, kernel, sizes, library);
  auto allocateZeros = [&](int64_t bytes) {
    Value memory = e.allocate(e.getI8Type(), bytes);
    VectorType type = e.getVectorType(e.getI8Type());
    e.loop(e.size(0), e.size(bytes), kLanes, [&](const Index &at) {
      e.store(e.constant(type, 0), e.advance(memory, e.getI8Type(), at));
    });
    return memory;
  };
  TileOperands operands = {depth,
                           {},
                           allocateZeros(tile.rows * kDepthBytes),
                           allocateZeros(columns * kDepthBytes),
                           e.size(kernel.panels->getSteps()),
                           e.allocate(e.getI32Type(), tile.rows * columns)};
  MatrixRegisters registers(e);
  operands.unitState = registers.prepare(e.size(tile.rows));
  e.loop(e.size(0), e.size(kRepeats), 1,
         [&](const Index &) { callTileFunction(e, tile.rows, operands); });
  registers.release();
  // Sums that nothing reads would be optimized away.
  e.failIf(e.load(e.getI1Type(), operands.sums), "");
  Step step = e.finish("bare_loop");
  (dot.lhs == Dot::Lhs::F32 ? step.work.floatMacs : step.work.int8Macs) =
      kRepeats * tile.rows * columns * depth;
  return step;
}
