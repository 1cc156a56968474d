// The loops around a product's tiles, and its epilogue.

#include "Kernels.h"
#include "Pointwise.h"
#include "quantc/Target/Multiplier.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

/// A row block meets each strip in turn, so it should stay in the second-level cache.
static constexpr int64_t kBlockBytes = int64_t{512} * 1024;
static constexpr int64_t kMaxBlockRows = 384;
/// A sum of this many products of bytes cannot leave 32 bits.
static constexpr int64_t kSafeDepth = 32768;

namespace {

class ProductEmitter {
public:
  ProductEmitter(NestEmitter &e, plan::TiledProductOp op)
      : e(e), op(op), lhs(Access::of(op.getLhs())), rhs(Access::of(op.getPanels())),
        multiplier(e.target.getMultiplier(lhs.element)), tile{op.getTile()[0], op.getTile()[1]},
        panels{&multiplier.geometry, tile, op.getLength().getValue(),
               *product(op.getSegments().toDims()).getConstant(), e.shape.back()},
        rowAxis(e.shape.size() - 2), rows(e.shape[rowAxis]),
        element(getElementTypeOrSelf(op.getType())),
        sums(e.allocate(element, tile.rows * tile.getColumns())) {}

  /// A task is a row block times a strip. Where rows are not evenly spaced but meet one matrix, as
  /// in the lines of an image, a row block takes several lines.
  void emit() {
    auto chain = op->getParentOfType<plan::ChainOp>();
    int64_t blockRows = chain ? chain.getBlockRows() : chooseBlockRows();
    Dims grid(ArrayRef(e.shape).drop_back(2));
    Dim lines = 1, blockLines = 1;
    if (!chain && !grid.empty() && rhs.strides[rowAxis - 1] == 0) {
      blockLines = Dim::max(Dim::floorDiv(blockRows, rows), 1);
      lines = std::exchange(grid.back(), Dim::floorDiv(grid.back() + blockLines - 1, blockLines));
    }
    grid.append({Dim::ceilDiv(rows, blockRows), panels.getStrips()});
    startTiles(Dim::min(rows, blockRows), Dim::min(lines, blockLines));

    Value isFirstTask = e.allocate(e.getI1Type(), 1);
    e.store(e.constant(e.getI1Type(), 1), isFirstTask);
    e.forEachTask(grid, [&](SmallVector<Index> task) {
      Index strip = task.pop_back_val(), firstRow = task.pop_back_val() * blockRows;
      RowBlock block = {task, e.size(1), firstRow, (e.size(rows) - firstRow).min(blockRows)};
      if (lines != 1) {
        block.batch.back() = task.back() * blockLines;
        block.lines = (e.size(lines) - block.batch.back()).min(blockLines);
      }
      // The tasks of a row block follow each other.
      Value isNewBlock = e.make<arith::OrIOp>(strip.isEqual(0), e.load(e.getI1Type(), isFirstTask));
      tiles->startTask(isNewBlock, [&](function_ref<void(const TileRows &)> body) {
        forEachTile(block, [&](const TileRows &at, ArrayRef<Index>) { body(at); });
      });
      e.store(e.constant(e.getI1Type(), 0), isFirstTask);
      emitTask(block, strip);
    });
    tiles->finish();
  }

private:
  struct RowBlock {
    /// The coordinates before the rows', for the first line.
    SmallVector<Index> batch;
    /// The same rows are taken from each line.
    Index lines, firstRow, rows;
  };

  int64_t chooseBlockRows() const {
    int64_t rowBytes = panels.segmentLength.getConstant().value_or(1) * panels.segments *
                       getByteWidth(lhs.element);
    int64_t fitting = std::min(kBlockBytes / std::max<int64_t>(rowBytes, 1), kMaxBlockRows);
    return std::max<int64_t>(fitting / tile.rows, 1) * tile.rows;
  }

  void startTiles(const Dim &maxRows, const Dim &maxLines) {
    ProductSetup setup = {panels, rows, maxRows * maxLines,
                          Dim::ceilDiv(maxRows, tile.rows) * maxLines, e.getScratch()};
    if (op.getBand())
      setup.bandStart = e.load(e.getI8Type(), e.getAddress(Access::of(op.getBand()), {}));
    if (op.getSchedule())
      setup.schedule = e.getAddress(Access::of(op.getSchedule()), {});
    tiles = multiplier.start(e, setup);
    e.reserveScratch(tiles->getScratchBytes());
  }

  Index countTilesInLine(const RowBlock &block) const {
    return (block.rows + (tile.rows - 1)) / tile.rows;
  }

  /// The body also takes the coordinates of the tile's first row.
  void forEachTile(const RowBlock &block,
                   function_ref<void(const TileRows &, ArrayRef<Index>)> body) {
    RowLayout layout = {lhs.strides[rowAxis], op.getSegments().toDims(), op.getStrides().toDims()};
    Index tilesInLine = countTilesInLine(block);
    e.loop(e.size(0), block.lines, 1, [&](const Index &line) {
      e.loop(e.size(0), tilesInLine, 1, [&](const Index &index) {
        SmallVector<Index> point = block.batch;
        if (!point.empty())
          point.back() = point.back() + line;
        Index row = index * tile.rows;
        point.push_back(block.firstRow + row);
        body({line * tilesInLine + index,
              line * block.rows + row,
              (block.rows - row).min(tile.rows),
              {layout, e.getAddress(lhs, point), /*panels=*/{}, e.size(panels.getIterations()),
               sums}},
             point);
      });
    });
  }

  void emitTask(const RowBlock &block, const Index &strip) {
    Value start =
        e.advance(e.getAddress(rhs, block.batch), rhs.element, strip * panels.getStripElements());
    // The tiles share the work of prefetching the next strip.
    Index tileCount = countTilesInLine(block) * block.lines;
    int64_t iterationBytes =
        panels.getIterationDepth() * tile.getColumns() * multiplier.geometry.getElementBytes();
    Index prefetchStride = (tileCount + (iterationBytes - 1)) / tileCount;
    Value nextStrip = e.advance(start, rhs.element, e.size(panels.getStripElements()));

    forEachTile(block, [&](const TileRows &at, ArrayRef<Index> point) {
      TileOperands operands = at.operands;
      operands.panels = start;
      if (op.getPrefetch()) {
        Index share = prefetchStride * (panels.getIterations() * panels.segments);
        operands.prefetch = e.advance(nextStrip, e.getI8Type(), at.number * share);
        operands.prefetchStride = prefetchStride;
      }
      operands = tiles->prepare(at, strip, operands);
      if (element.isInteger(64))
        multiplyWide(at.height, operands);
      else
        tiles->multiply(at.height, operands);
      tiles->complete(at, operands, element);
      emitEpilogue(point, at.height, strip * tile.getColumns());
    });
  }

  /// Sums pieces of the depth in 32 bits, and the pieces in 64.
  void multiplyWide(const Index &height, const TileOperands &whole) {
    Type i32 = e.getI32Type();
    auto forEachSum = [&](function_ref<Value(const Index &, Value address)> compute) {
      e.loop(e.size(0), height * tile.getColumns(), kLanes, [&](const Index &at) {
        Value address = e.advance(sums, element, at);
        e.store(compute(at, address), address);
      });
    };
    forEachSum([&](const Index &, Value) { return e.constant(e.getVectorType(element), 0); });

    TileOperands piece = whole;
    piece.sums = e.allocate(i32, tile.rows * tile.getColumns());
    int64_t longest = kSafeDepth / panels.getIterationDepth();
    Index iterations = e.size(panels.getIterations());
    e.loop(e.size(0), iterations, longest, [&](const Index &first) {
      Index depth = first * panels.getIterationDepth();
      piece.lhs = e.advance(whole.lhs, lhs.element, depth);
      piece.panels = e.advance(whole.panels, rhs.element, depth * kPanelColumns);
      piece.iterations = (iterations - first).min(longest);
      tiles->multiply(height, piece);
      forEachSum([&](const Index &at, Value address) {
        Value narrow = e.load(e.getVectorType(i32), e.advance(piece.sums, i32, at));
        Value wide = emitCast(e, narrow, i32, element);
        return e.make<arith::AddIOp>(e.load(wide.getType(), address), wide);
      });
    });
  }

  void emitEpilogue(ArrayRef<Index> tileStart, const Index &height, const Index &firstColumn) {
    int64_t columns = tile.getColumns();
    Index width = panels.columns.divideExactly(columns)
                      ? e.size(columns)
                      : (e.size(panels.columns) - firstColumn).min(columns);
    Emitter::Span span = {e.size(0), width, panels.columns, std::min(e.getWidest(), columns)};
    e.forEachVector(span, [&](const Index &column, Value mask) {
      e.loop(e.size(0), height, 1, [&](const Index &row) {
        Points points = {SmallVector<Index>(tileStart), rowAxis + 1, mask};
        points.first.back() = tileStart.back() + row;
        points.first.push_back(firstColumn + column);
        Value address = e.advance(sums, element, row * columns + column);
        e.finishPoints(points, e.load(e.getVectorType(element), address));
      });
    });
  }

  NestEmitter &e;
  plan::TiledProductOp op;
  Access lhs, rhs;
  const Multiplier &multiplier;
  Tile tile;
  Panels panels;
  size_t rowAxis;
  Dim rows;
  Type element;
  /// One tile of results.
  Value sums;
  std::unique_ptr<TileEmitter> tiles;
};

} // namespace

void codegen::emitAnchor(NestEmitter &e, plan::TiledProductOp op) { ProductEmitter(e, op).emit(); }
