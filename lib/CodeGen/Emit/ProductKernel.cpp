// The loops around a product's tiles.

#include "Kernels.h"
#include "quantc/Target/Multiplier.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

/// A row block meets each sweep in turn, so it should stay in the second-level cache.
static constexpr int64_t kBlockBytes = int64_t{512} * 1024;
static constexpr int64_t kMaxBlockRows = 384;
/// With this many, a thread that finishes early can take over from another.
static constexpr int64_t kTasksPerThread = 4;

static Dim ceilDiv(const Dim &lhs, const Dim &rhs) { return Dim::floorDiv(lhs + rhs - 1, rhs); }

namespace {

class ProductEmitter {
public:
  ProductEmitter(NestEmitter &e, plan::TiledProductOp op)
      : e(e), op(op), lhs(Access::of(op.getLhs())), rhs(Access::of(op.getPanels())),
        multiplier(e.target.getMultiplier(lhs.element)), tile{op.getTile()[0], op.getTile()[1]},
        panels{&multiplier.geometry,
               tile,
               op.getLength().getValue(),
               *product(op.getSegments().toDims()).getConstant(),
               e.shape.back(),
               op.getRoom()},
        rowAxis(e.shape.size() - 2), rows(e.shape[rowAxis]), sweep(op.getSweep()),
        sweepColumns(sweep * tile.getColumns()), element(getElementTypeOrSelf(op.getType())),
        sums(e.allocate(element, tile.rows * sweepColumns)) {}

  /// A task is a row block times a sweep. Where rows are not evenly spaced but meet one matrix, as
  /// in the lines of an image, a row block takes several lines.
  void emit() {
    if (product(e.shape) == 0)
      return e.forEachTask(e.shape, [](ArrayRef<Index>) {});
    auto chain = op->getParentOfType<plan::ChainOp>();
    Dims grid(ArrayRef(e.shape).drop_back(2));
    bool joinsLines = !chain && !grid.empty() && rhs.strides[rowAxis - 1] == 0;
    Dim lines = joinsLines ? grid.pop_back_val() : 1,
        sweeps = Dim::ceilDiv(panels.getStrips(), sweep);
    Dim blockRows =
        chain ? chain.getBlockRows() : chooseBlockRows(lines * rows, product(grid) * sweeps);
    Dim blockLines = joinsLines ? Dim::max(Dim::floorDiv(blockRows, rows), 1) : 1;
    if (joinsLines)
      grid.push_back(ceilDiv(lines, blockLines));
    grid.append({ceilDiv(rows, blockRows), sweeps});
    startTiles(Dim::min(rows, blockRows), Dim::min(lines, blockLines));

    Value isFirstTask = e.allocate(e.getI1Type(), 1);
    e.store(e.constant(e.getI1Type(), 1), isFirstTask);
    e.forEachTask(grid, [&](SmallVector<Index> task) {
      Index firstStrip = task.pop_back_val() * sweep, firstRow = task.pop_back_val() * blockRows;
      RowBlock block = {task, e.size(1), firstRow, (e.size(rows) - firstRow).min(blockRows)};
      if (joinsLines) {
        block.batch.back() = task.back() * blockLines;
        block.lines = (e.size(lines) - block.batch.back()).min(blockLines);
      }
      // The tasks of a row block follow each other.
      tiles->startTask(
          e.make<arith::OrIOp>(firstStrip.isEqual(0), e.load(e.getI1Type(), isFirstTask)),
          [&](auto body) {
            forEachTile(block, [&](const TileRows &at, ArrayRef<Index>) { body(at); });
          },
          [&](auto body) { forEachStrip(block, firstStrip, body); });
      e.store(e.constant(e.getI1Type(), 0), isFirstTask);
      emitTask(block, firstStrip);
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

  /// As many rows as fit the cache, or fewer if the threads would otherwise lack tasks. Each row
  /// block makes `tasksPerBlock` of them.
  Dim chooseBlockRows(const Dim &allRows, const Dim &tasksPerBlock) const {
    int64_t rowBytes = panels.segmentLength.getConstant().value_or(1) * panels.segments *
                       getByteWidth(lhs.element);
    int64_t fitting = std::min(kBlockBytes / std::max<int64_t>(rowBytes, 1), kMaxBlockRows);
    Dim wanted = kTasksPerThread * getThreadCount() * Dim::min(getThreadCount() - 1, 1);
    Dim blocks = Dim::max(ceilDiv(wanted, tasksPerBlock), 1);
    Dim tilesInBlock = Dim::min(ceilDiv(allRows, blocks * tile.rows), fitting / tile.rows);
    return Dim::max(tilesInBlock, 1) * tile.rows;
  }

  void startTiles(const Dim &maxRows, const Dim &maxLines) {
    ProductSetup setup = {panels, rows, sweepColumns, element.isInteger(64)};
    setup.blockRows = maxRows * maxLines;
    setup.blockTiles = Dim::ceilDiv(maxRows, tile.rows) * maxLines;
    setup.scratch = e.getScratch();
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
        TileOperands operands = {layout,        e.getAddress(lhs, point),
                                 /*panels=*/{}, e.size(panels.getIterations()), sums, sweepColumns};
        Index height =
            rows.divideExactly(tile.rows) ? e.size(tile.rows) : (block.rows - row).min(tile.rows);
        body({line * tilesInLine + index, line * block.rows + row, height, operands}, point);
      });
    });
  }

  void forEachStrip(const RowBlock &block, const Index &first,
                    function_ref<void(const Strip &)> body) {
    Dim strips = panels.getStrips();
    Index count = strips.divideExactly(sweep) ? e.size(sweep) : (e.size(strips) - first).min(sweep);
    Value matrix = e.getAddress(rhs, block.batch);
    e.loop(e.size(0), count, 1, [&](const Index &index) {
      body({first + index, index * tile.getColumns(),
            e.advance(matrix, rhs.element, (first + index) * panels.getStripElements())});
    });
  }

  void emitTask(const RowBlock &block, const Index &firstStrip) {
    // The tiles share the work of prefetching the next sweep.
    Index tileCount = countTilesInLine(block) * block.lines;
    int64_t iterationBytes =
        panels.getIterationDepth() * tile.getColumns() * multiplier.geometry.getElementBytes();
    Index prefetchStride = (tileCount + (iterationBytes - 1)) / tileCount;

    forEachTile(block, [&](const TileRows &at, ArrayRef<Index> point) {
      forEachStrip(block, firstStrip, [&](const Strip &strip) {
        TileOperands operands = at.operands;
        operands.panels = strip.panels;
        operands.sums = e.advance(sums, element, strip.column);
        if (op.getPrefetch()) {
          Value next =
              e.advance(strip.panels, rhs.element, e.size(panels.getStripElements() * sweep));
          Index share = prefetchStride * (panels.getIterations() * panels.segments);
          operands.prefetch = e.advance(next, e.getI8Type(), at.number * share);
          operands.prefetchStride = prefetchStride;
        }
        tiles->multiply(at, strip, operands);
      });
      SmallVector<Index> corner(point);
      corner.push_back(firstStrip * tile.getColumns());
      e.finishTile(corner, at.height, sums, sweepColumns);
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
  int64_t sweep, sweepColumns;
  Type element;
  /// The results for one tile's rows and one sweep's columns.
  Value sums;
  std::unique_ptr<TileEmitter> tiles;
};

} // namespace

void codegen::emitAnchor(NestEmitter &e, plan::TiledProductOp op) { ProductEmitter(e, op).emit(); }
