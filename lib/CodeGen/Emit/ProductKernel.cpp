// The loops around a product's tiles.

#include "Kernels.h"
#include "quantc/Target/Multiplier.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

/// A row block meets each sweep in turn, so it should stay in the second-level cache.
static constexpr int64_t kBlockBytes = int64_t{512} * 1024;
static constexpr int64_t kMaxBlockRows = 384;

static Dim chooseTileRows(plan::TiledProductOp op) {
  int64_t most = op.getTile()[0];
  Dim rows = op.getParentOp().getDims().end()[-2];
  if (auto chain = op->getParentOfType<plan::ChainOp>()) {
    // For a known number of rows, a multiplier has only the heights that whole tiles leave.
    if (rows.getConstant())
      return most;
    rows = Dim::min(rows, chooseChainRows(chain));
  }
  return evenOutTiles(rows, most);
}

namespace {

class ProductEmitter {
public:
  ProductEmitter(NestEmitter &e, plan::TiledProductOp op)
      : e(e), op(op), lhs(Access::of(op.getLhs())), rhs(Access::of(op.getPanels())),
        multiplier(e.target.getMultiplier(lhs.element)), tileRows(chooseTileRows(op)),
        tile{tileRows.getConstant().value_or(op.getTile()[0]), op.getTile()[1]},
        panels{&multiplier.geometry,
               tile,
               op.getLength().getValue(),
               op.getBlocked() ? 1 : *product(op.getSegments().toDims()).getConstant(),
               e.shape.back(),
               op.getRoom()},
        rowAxis(e.shape.size() - 2), rows(e.shape[rowAxis]), sweep(op.getSweep()),
        sweepColumns(sweep * tile.getColumns()), element(getElementTypeOrSelf(op.getType())),
        sums(op.getBlocked() ? e.getScratch() : e.allocate(element, tile.rows * sweepColumns)) {}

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
        chain ? chooseChainRows(chain) : chooseBlockRows(lines * rows, product(grid) * sweeps);
    Dim blockLines = joinsLines ? Dim::max(Dim::floorDiv(blockRows, rows), 1) : 1;
    if (joinsLines)
      grid.push_back(Dim::ceilDiv(lines, blockLines));
    grid.append({Dim::ceilDiv(rows, blockRows), sweeps});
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
      op.getBlocked() ? emitBlockedTask(block, firstStrip) : emitTask(block, firstStrip);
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
  Dim chooseBlockRows(const Dim &allRows, const Dim &tasksPerBlock) {
    int64_t rowBytes = panels.segmentLength.getConstant().value_or(1) * panels.segments *
                       getByteWidth(lhs.element);
    int64_t fitting = std::min(kBlockBytes / std::max<int64_t>(rowBytes, 1), kMaxBlockRows);
    // The sums of a blocked product take their share of the cache too.
    if (op.getBlocked())
      fitting = std::min(fitting, kMaxBlockRows / 2);
    Dim blocks = Dim::max(Dim::ceilDiv(countWantedTasks(), tasksPerBlock), 1);
    Dim tilesInBlock = Dim::min(Dim::ceilDiv(allRows, blocks * tileRows), fitting / tile.rows);
    return Dim::max(tilesInBlock, 1) * tileRows;
  }

  void startTiles(const Dim &maxRows, const Dim &maxLines) {
    ProductSetup setup = {panels, rows, sweepColumns, element.isInteger(64)};
    setup.blockRows = maxRows * maxLines;
    setup.blockTiles = Dim::ceilDiv(maxRows, tileRows) * maxLines;
    setup.scratch = e.getScratch();
    if (op.getBand())
      setup.bandStart = e.load(e.getI8Type(), e.getAddress(Access::of(op.getBand()), {}));
    if (op.getSchedule())
      setup.schedule = e.getAddress(Access::of(op.getSchedule()), {});
    if (op.getRepairs())
      setup.repairs = e.getAddress(Access::of(op.getRepairs()), {});
    tiles = multiplier.start(e, setup);
    e.reserveScratch(op.getBlocked() ? setup.blockRows * sweepColumns * sizeof(float)
                                     : tiles->getScratchBytes());
  }

  Index countTilesInLine(const RowBlock &block) const {
    return (block.rows + (tileRows - 1)) / tileRows;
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
        Index row = index * tileRows;
        point.push_back(block.firstRow + row);
        TileOperands operands = {layout,        e.getAddress(lhs, point),
                                 /*panels=*/{}, e.size(panels.getIterations()), sums, sweepColumns};
        Index height =
            rows.divideExactly(tile.rows) ? e.size(tile.rows) : (block.rows - row).min(tileRows);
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

  /// Where a microkernel starts to prefetch, and the bytes by which each iteration moves on.
  using Prefetch = std::pair<Value, Value>;

  Dim countIterations() const { return panels.getIterations() * panels.segments; }

  /// The tiles of a task share the work of fetching a strip.
  Prefetch fetchStrip(const RowBlock &block, const TileRows &at, Value next) {
    Index tileCount = countTilesInLine(block) * block.lines;
    int64_t iterationBytes =
        panels.getIterationDepth() * tile.getColumns() * multiplier.geometry.getElementBytes();
    Index stride = (tileCount + (iterationBytes - 1)) / tileCount;
    return {e.advance(next, e.getI8Type(), at.number * stride * countIterations()), stride};
  }

  /// The strips of a sweep share the work of fetching the next tile's rows. Of a window only the
  /// last segment is new, since the lines before have read the others.
  Prefetch fetchNextRows(const TileRows &at, const Strip &strip) {
    Dim elements = lhs.strides[rowAxis] * tileRows;
    Dim stride =
        Dim::min(Dim::ceilDiv(elements * getByteWidth(lhs.element), countIterations() * sweep),
                 QC_ALIGNMENT);
    Index segment = at.operands.layout.getSegmentOffset(e, e.size(panels.segments - 1));
    Value next = e.advance(at.operands.lhs, lhs.element, segment + elements);
    Index share = strip.column / tile.getColumns() * (stride * countIterations());
    return {e.advance(next, e.getI8Type(), share), e.size(stride)};
  }

  /// Whether the rows may be a map of floats that is too large for the cache, while the weights
  /// stay there from one row block to the next.
  bool streamsRows() const {
    Dim matrixBytes = panels.getMatrixElements() * getByteWidth(rhs.element);
    return lhs.element.isF32() && rhs.getPlace() == plan::Place::Weights &&
           (kBlockBytes - matrixBytes).isKnownNonNegative() &&
           !(kMaxBlockRows - product(ArrayRef(e.shape).drop_back())).isKnownNonNegative();
  }

  Prefetch choosePrefetch(const RowBlock &block, const TileRows &at, const Strip &strip) {
    Value next = e.advance(strip.panels, rhs.element, e.size(panels.getStripElements() * sweep));
    if (!streamsRows())
      return op.getPrefetch() ? fetchStrip(block, at, next) : Prefetch();
    Prefetch ofRows = fetchNextRows(at, strip);
    if (!op.getPrefetch())
      return ofRows;
    Prefetch ofSweep = fetchStrip(block, at, next);
    Value isFirstBlock = llvm::accumulate(block.batch, block.firstRow).isEqual(0);
    return {e.select(isFirstBlock, ofSweep.first, ofRows.first),
            e.select(isFirstBlock, ofSweep.second, ofRows.second)};
  }

  void emitTask(const RowBlock &block, const Index &firstStrip) {
    forEachTile(block, [&](const TileRows &at, ArrayRef<Index> point) {
      forEachStrip(block, firstStrip, [&](const Strip &strip) {
        TileOperands operands = at.operands;
        operands.panels = strip.panels;
        operands.sums = e.advance(sums, element, strip.column);
        std::tie(operands.prefetch, operands.prefetchStride) = choosePrefetch(block, at, strip);
        tiles->multiply(at, strip, operands);
      });
      finishTile(at, point, firstStrip, sums);
    });
  }

  void finishTile(const TileRows &at, ArrayRef<Index> point, const Index &firstStrip, Value from) {
    SmallVector<Index> corner(point);
    corner.push_back(firstStrip * tile.getColumns());
    e.finishTile(corner, at.height, from, sweepColumns);
  }

  /// Takes the segments in turn, and in each the strips. Only then are any sums complete.
  void emitBlockedTask(const RowBlock &block, const Index &firstStrip) {
    e.loop(e.size(0), block.lines * block.rows * sweepColumns, kLanes, [&](const Index &at) {
      e.store(e.constant(e.getVectorType(element), 0), e.advance(sums, element, at));
    });
    auto getSums = [&](const TileRows &at) {
      return e.advance(sums, element, at.firstRow * sweepColumns);
    };
    Dim segments = product(op.getSegments().toDims()), strips = panels.getStrips();
    Index endStrip = (firstStrip + sweep).min(strips);
    e.loop(e.size(0), e.size(segments), 1, [&](const Index &segment) {
      forEachStrip(block, firstStrip, [&](const Strip &strip) {
        Value matrix = e.advance(strip.panels, element, segment * panels.getMatrixElements());
        // After a sweep comes its next segment, or else the next sweep's first.
        Value leap = e.select(segment.isEqual(segments - 1), e.size(1) - segment * strips,
                              firstStrip - strip.number + strips);
        Index ahead(e, e.select((strip.number + 1).isLess(endStrip), e.size(1), leap));
        Value next = e.advance(matrix, element, ahead * panels.getStripElements());
        forEachTile(block, [&](const TileRows &at, ArrayRef<Index>) {
          TileOperands operands = at.operands;
          operands.lhs =
              e.advance(operands.lhs, element, operands.layout.getSegmentOffset(e, segment));
          operands.layout = {operands.layout.rowStride};
          operands.panels = matrix;
          operands.sums = e.advance(getSums(at), element, strip.column);
          operands.resumes = true;
          if (op.getPrefetch())
            std::tie(operands.prefetch, operands.prefetchStride) = fetchStrip(block, at, next);
          tiles->multiply(at, strip, operands);
        });
      });
    });
    forEachTile(block, [&](const TileRows &at, ArrayRef<Index> point) {
      finishTile(at, point, firstStrip, getSums(at));
    });
  }

  NestEmitter &e;
  plan::TiledProductOp op;
  Access lhs, rhs;
  const Multiplier &multiplier;
  /// `tile` has the most rows that this can be.
  Dim tileRows;
  Tile tile;
  /// Of one segment, if the product is blocked.
  Panels panels;
  size_t rowAxis;
  Dim rows;
  int64_t sweep, sweepColumns;
  Type element;
  /// The results for one sweep's columns: of one tile's rows, or if blocked of a row block's.
  Value sums;
  std::unique_ptr<TileEmitter> tiles;
};

} // namespace

void codegen::emitAnchor(NestEmitter &e, plan::TiledProductOp op) { ProductEmitter(e, op).emit(); }
