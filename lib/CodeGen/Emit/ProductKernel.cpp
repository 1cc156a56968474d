// The GEMM kernel: the loops around the microkernel calls, as the product's schedule says.

#include "CachePrefetch.h"
#include "Epilogue.h"
#include "HalfStrips.h"
#include "Kernels.h"
#include "Prefetcher.h"
#include "ProductFacts.h"
#include "RowBlocks.h"
#include "quantc/Target/Multiplier.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

namespace {

class ProductEmitter {
public:
  ProductEmitter(NestEmitter &e, plan::TiledProductOp op)
      : e(e), op(op), schedule(op.getSchedule()), sizes(e.getLibrary().getSizes()),
        lhs(Access::of(op.getLhs())), rhs(Access::of(op.getPanels())),
        multiplier(getMultiplier(op, e.target)), tileRows(getTileRows(op, sizes)),
        tile{tileRows.getConstant().value_or(schedule.getTileRows()), schedule.getTilePanels()},
        panels(getPanels(op, multiplier, tile)), prefetcher(e, op, panels, tileRows),
        rowAxis(e.shape.size() - 2), rows(e.shape[rowAxis]), sweep(schedule.getSweep()),
        sweepColumns(sweep * tile.getColumns()), element(getElementTypeOrSelf(op.getType())),
        sums(schedule.isKBlocked() ? e.getScratch()
                                   : e.allocate(element, tile.rows * sweepColumns)),
        columnOffset(schedule.getInitialSums() ? findColumnOffset(op) : nullptr) {}

  /// A task is a row block times a sweep. Where rows are not evenly spaced but meet one matrix, as
  /// in the lines of an image, a row block takes several lines.
  void emit() {
    if (product(e.shape) == 0)
      return e.forEachTask(e.shape, [](ArrayRef<Index>) {});
    if (op.getIndices())
      return emitGroups();
    auto chain = op->getParentOfType<plan::ChainOp>();
    Dims grid(ArrayRef(e.shape).drop_back(2));
    bool joinsLines = !chain && !grid.empty() && rhs.strides[rowAxis - 1] == 0;
    Dim lines = joinsLines ? grid.pop_back_val() : 1,
        sweeps = Dim::ceilDiv(panels.getStrips(), sweep);
    Dim blockRows = chain ? getBlockRows(chain, sizes)
                          : getBlockRows(op, lines * rows, tileRows, product(grid) * sweeps, sizes);
    Dim blockLines =
        joinsLines ? sizes.abbreviate("block_lines", Dim::max(Dim::floorDiv(blockRows, rows), 1))
                   : 1;
    // The groups of a convolution lie side by side in each pixel, so the threads divide the lines,
    // as they do in the layers around it.
    bool linesLead = joinsLines && (lhs.strides[rowAxis] - lhs.strides[0]).getConstant() > 0;
    if (joinsLines)
      grid.insert(linesLead ? grid.begin() : grid.end(), Dim::ceilDiv(lines, blockLines));
    grid.append({Dim::ceilDiv(rows, blockRows), sweeps});
    startTiles(Dim::min(rows, blockRows), Dim::min(lines, blockLines));

    e.forEachTask(grid, [&](SmallVector<Index> task) {
      Index firstStrip = prefetcher.orderSweep(task.pop_back_val()) * sweep;
      Index firstRow = task.pop_back_val() * blockRows;
      if (linesLead)
        std::rotate(task.begin(), task.begin() + 1, task.end());
      RowBlock block = {task, e.size(1), firstRow, (e.size(rows) - firstRow).min(blockRows)};
      if (joinsLines) {
        block.batch.back() = task.back() * blockLines;
        block.lines = (e.size(lines) - block.batch.back()).min(blockLines);
      }
      startTask(block, firstStrip);
      schedule.isKBlocked() ? emitKBlockedTask(block, firstStrip) : emitTask(block, firstStrip);
    });
    tiles->finish();
  }

private:
  /// With indices, the row blocks are groups of rows that meet the same matrix.
  void emitGroups() {
    groups.emplace(e, op,
                   panels.packed ? panels.getIterations() * panels.packed->getRowBlockBytes()
                                 : panels.segmentLength * getByteWidth(lhs.element));
    startTiles(groups->getMostRows(), 1);
    Dims grid = {groups->getMostGroups(), Dim::ceilDiv(panels.getStrips(), sweep)};
    e.forEachTask(grid, [&](ArrayRef<Index> task) {
      groups->withGroup(task[0], [&](const RowGroups::Group &group) {
        RowBlock block = {{}, e.size(1), e.size(0), group.rows, group};
        startTask(block, task[1] * sweep);
        emitTask(block, task[1] * sweep);
      });
    });
    tiles->finish();
  }

  void startTask(const RowBlock &block, const Index &firstStrip) {
    // The tasks of a row block follow each other, so a block is new at its first sweep, or at the
    // first task of this call.
    Value isNewBlock =
        e.make<arith::OrIOp>(firstStrip.isEqual(0), e.load(e.getI1Type(), isFirstTask));
    if (block.group)
      e.when(isNewBlock, [&] { groups->copyRows(*block.group); });
    tiles->startTask(
        isNewBlock,
        [&](auto body) {
          forEachTile(block, [&](const TileRows &at, ArrayRef<Index>) { body(at); });
        },
        [&](auto body) { forEachStrip(block, firstStrip, body); });
    e.store(e.constant(e.getI1Type(), 0), isFirstTask);
  }

  void startTiles(const Dim &maxRows, const Dim &maxLines) {
    ProductSetup setup = {panels, listTileHeights(op, tile, tileRows), sweepColumns,
                          element.isInteger(64), schedule.getFewColumns()};
    setup.blockRows = maxRows * maxLines;
    setup.blockTiles = Dim::ceilDiv(maxRows, tileRows) * maxLines;
    Dim groupBytes = groups ? groups->getScratchBytes() : 0;
    setup.scratch =
        groups ? e.advance(e.getScratch(), e.getI8Type(), e.size(groupBytes)) : e.getScratch();
    if (groups)
      setup.usualRows = groups->getUsualRows();
    findParameters(e, op, setup);
    tiles = multiplier.start(e, setup);
    Dim scratch = schedule.isKBlocked() ? setup.blockRows * sweepColumns * sizeof(float)
                                        : tiles->getScratchBytes();
    if (HalfStrips::pays(op, setup)) {
      halves.emplace(e, multiplier, setup, scratch);
      scratch = scratch + halves->getStripBytes() * (schedule.isKBlocked() ? 1 : sweep);
    }
    e.reserveScratch(groupBytes + scratch);
    isFirstTask = e.allocate(e.getI1Type(), 1);
    e.store(e.constant(e.getI1Type(), 1), isFirstTask);
  }

  /// `slot` is the strip's number among those that HalfStrips holds at a time.
  void multiplyTile(const RowBlock &block, const TileRows &at, const Strip &strip,
                    const TileOperands &operands, const Index &slot) {
    auto multiplyInPlace = [&] { tiles->multiply(at, strip, operands); };
    if (!halves)
      return multiplyInPlace();
    e.when(
        halves->areWidenedFor(block.countTiles(tileRows)),
        [&] { halves->getTiles().multiply(at, strip, halves->redirect(operands, slot)); },
        multiplyInPlace);
  }

  /// The body also takes the coordinates of the tile's first row.
  void forEachTile(const RowBlock &block,
                   function_ref<void(const TileRows &, ArrayRef<Index>)> body) {
    RowLayout layout = {lhs.strides[rowAxis], op.getSegments().toDims(), op.getStrides().toDims()};
    if (block.group)
      layout.rowStride = Dim::floorDiv(groups->getCopyBytes(), getByteWidth(lhs.element));
    Index tilesInLine = block.countTilesInLine(tileRows);
    e.loop(e.size(0), block.lines, 1, [&](const Index &line) {
      e.loop(e.size(0), tilesInLine, 1, [&](const Index &index) {
        SmallVector<Index> point = block.batch;
        if (!point.empty())
          point.back() = point.back() + line;
        Index row = index * tileRows;
        point.push_back(block.firstRow + row);
        Value first = block.group ? groups->getCopy(row) : e.getAddress(lhs, point);
        TileOperands operands = {layout, first,       /*panels=*/{}, e.size(panels.getIterations()),
                                 sums,   sweepColumns};
        Index height = rows.divideExactly(tile.rows) && !block.group
                           ? e.size(tile.rows)
                           : (block.rows - row).min(tileRows);
        body({line * tilesInLine + index, line * block.rows + row, height, operands}, point);
      });
    });
  }

  void forEachStrip(const RowBlock &block, const Index &first,
                    function_ref<void(const Strip &)> body) {
    Dim strips = panels.getStrips();
    Index count = strips.divideExactly(sweep) ? e.size(sweep) : (e.size(strips) - first).min(sweep);
    Value matrix = e.getAddress(rhs, block.batch), earlierPanels;
    if (block.group) {
      // Only packed weights are not padded to whole strips.
      Index earlier =
          block.group->matrix *
          (panels.packed ? Dim::ceilDiv(panels.columns, kPanelColumns) : strips * tile.panels);
      matrix = e.advance(matrix, rhs.element, earlier * panels.getPanelElements());
      earlierPanels = earlier;
    }
    e.loop(e.size(0), count, 1, [&](const Index &index) {
      body({first + index, index * tile.getColumns(),
            e.advance(matrix, rhs.element, (first + index) * panels.getStripElements()),
            earlierPanels});
    });
  }

  /// Returns the row at which the sums of a sweep start, or null if that is zero.
  Value storeInitialSums(const Index &firstColumn) {
    if (!columnOffset)
      return nullptr;
    Value row = e.allocate(element, sweepColumns);
    Points points = {SmallVector<Index>(rowAxis + 2, e.size(0)), rowAxis + 1, nullptr};
    // The sums of the padding after the last column may start at anything.
    const Dim &columns = e.shape.back();
    Index end = (e.size(columns) - firstColumn).min(sweepColumns);
    e.loop(e.size(0), end, kLanes, [&](const Index &column) {
      points.first.back() = firstColumn + column;
      if (!columns.divideExactly(kLanes))
        points.mask = e.firstLanes(end - column);
      NestEmitter::Known known = {{op.getResult(), e.constant(e.getVectorType(element), 0)}};
      e.store(e.evaluate(columnOffset->getResult(0), points, known),
              e.advance(row, element, column));
    });
    return row;
  }

  /// Whether a tile finishes the one before it while it multiplies. Both must be whole, so a line's
  /// first tile can only if no line ends in a lower one. The tile is `step` tiles after `at`, whose
  /// first row is `row` of its line in the block.
  Value finishesTileBefore(const RowBlock &block, const TileRows &at, const Index &row,
                           int64_t step, const Index &firstColumn) {
    auto both = [&](Value a, Value b) { return e.make<arith::AndIOp>(a, b); };
    bool joinsLines = rows.divideExactly(tile.rows) && tileRows == tile.rows;
    Index first = (joinsLines ? at.firstRow : row) + step * tile.rows;
    Index end = joinsLines ? block.lines * block.rows : block.rows;
    Value result = both(e.size(0).isLess(first), (first + (tile.rows - 1)).isLess(end));
    if (const Dim &columns = e.shape.back(); !columns.divideExactly(tile.getColumns()))
      result = both(result, (firstColumn + (sweepColumns - 1)).isLess(e.size(columns)));
    if (halves)
      result = both(result, halves->areWidenedFor(block.countTiles(tileRows)));
    return both(result, e.size(tileRows).isEqual(tile.rows));
  }

  void emitTask(const RowBlock &block, const Index &firstStrip) {
    Index firstColumn = firstStrip * tile.getColumns();
    Value direct = findDirectResult(op, panels), initialSums = storeInitialSums(firstColumn);
    if (halves)
      forEachStrip(block, firstStrip, [&](const Strip &strip) {
        halves->widen(block.countTiles(tileRows), strip.panels, strip.number - firstStrip);
      });
    forEachTile(block, [&](const TileRows &at, ArrayRef<Index> point) {
      auto forEachPart = [&](function_ref<void(const Strip &, const TileOperands &)> body) {
        forEachStrip(block, firstStrip, [&](const Strip &strip) {
          TileOperands operands = at.operands;
          operands.panels = strip.panels;
          operands.sums = e.advance(sums, element, strip.column);
          if (direct) {
            operands.sums = e.advance(e.getAddress(Access::of(direct), point), element,
                                      strip.number * tile.getColumns());
            operands.sumsStride = Access::of(direct).strides[rowAxis];
          }
          if (initialSums)
            operands.initialSums = e.advance(initialSums, element, strip.column);
          std::tie(operands.prefetch, operands.prefetchStride) = prefetcher.fetch(block, at, strip);
          body(strip, operands);
        });
      };
      auto multiply = [&] {
        forEachPart([&](const Strip &strip, const TileOperands &operands) {
          auto call = [&](const TileOperands &aimed) {
            multiplyTile(block, at, strip, aimed, strip.number - firstStrip);
          };
          if (prefetcher.mayAlternate())
            return prefetcher.emitAlternating(strip, operands, call);
          CachePrefetch(e, op, panels).emit(block.batch, at, strip, operands, call);
        });
      };
      auto finish = [&] {
        if (!block.group)
          return getEpilogue(point, at.height, firstStrip, sums).finishAll();
        // The rows of a group lie anywhere in the nest.
        e.loop(e.size(0), at.height, 1, [&](const Index &row) {
          getEpilogue(groups->locateRow(*block.group, at.firstRow + row), e.size(1), firstStrip,
                      e.advance(sums, element, row * sweepColumns))
              .finishAll();
        });
      };
      if (direct)
        return multiply();
      if (!schedule.getInterleaved()) {
        multiply();
        return finish();
      }
      Index row = point.back() - block.firstRow;
      auto multiplyAndFinishBefore = [&] {
        SmallVector<Index> before(point);
        Index linesBack(e, e.make<arith::ExtUIOp>(e.getI64Type(), row.isEqual(0)));
        if (rowAxis > 0)
          before[rowAxis - 1] = before[rowAxis - 1] - linesBack;
        before[rowAxis] = before[rowAxis] + linesBack * block.rows + -tile.rows;
        Epilogue epilogue = getEpilogue(before, e.size(tile.rows), firstStrip, sums);
        int64_t stepRows = std::max<int64_t>(e.getWidest() / tile.getColumns(), 1);
        forEachPart([&](const Strip &strip, const TileOperands &operands) {
          (halves ? halves->getTiles() : *tiles)
              .multiplyInterleaved(
                  halves ? halves->redirect(operands, strip.number - firstStrip) : operands,
                  llvm::divideCeilSigned(tile.rows, stepRows), [&](const Index &step) {
                    e.withLanes(tile.getColumns(), [&] {
                      epilogue.finishRows(step * stepRows, stepRows, strip.column);
                    });
                  });
        });
      };
      e.when(finishesTileBefore(block, at, row, 0, firstColumn), multiplyAndFinishBefore, multiply);
      e.when(finishesTileBefore(block, at, row, 1, firstColumn), [] {}, finish);
    });
  }

  Epilogue getEpilogue(ArrayRef<Index> point, const Index &height, const Index &firstStrip,
                       Value from) {
    SmallVector<Index> corner(point);
    corner.push_back(firstStrip * tile.getColumns());
    return {e,    corner,      height, (columnOffset ? columnOffset : op)->getResult(0),
            from, sweepColumns};
  }

  /// Multiplies all rows by each strip of one segment, and then of the next. The sums are complete
  /// only after the last segment, so they wait in scratch memory.
  void emitKBlockedTask(const RowBlock &block, const Index &firstStrip) {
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
        Value matrix = e.advance(strip.panels, rhs.element, segment * panels.getMatrixElements());
        // Finds the strip to prefetch. After a sweep's last strip comes its first strip in the next
        // segment. After the last segment comes the first segment of the next sweep.
        Value leap = e.select(segment.isEqual(segments - 1), e.size(1) - segment * strips,
                              firstStrip - strip.number + strips);
        Index ahead(e, e.select((strip.number + 1).isLess(endStrip), e.size(1), leap));
        Value next = e.advance(matrix, rhs.element, ahead * panels.getStripElements());
        if (halves)
          halves->widen(block.countTiles(tileRows), matrix, e.size(0));
        forEachTile(block, [&](const TileRows &at, ArrayRef<Index>) {
          TileOperands operands = at.operands;
          operands.lhs =
              e.advance(operands.lhs, element, operands.layout.getSegmentOffset(e, segment));
          operands.layout = {operands.layout.rowStride};
          operands.panels = matrix;
          operands.sums = e.advance(getSums(at), element, strip.column);
          operands.accumulates = true;
          if (schedule.getPrefetchWeights())
            std::tie(operands.prefetch, operands.prefetchStride) =
                prefetcher.fetchStrip(block, at, next);
          multiplyTile(block, at, strip, operands, e.size(0));
        });
      });
    });
    forEachTile(block, [&](const TileRows &at, ArrayRef<Index> point) {
      getEpilogue(point, at.height, firstStrip, getSums(at)).finishAll();
    });
  }

  NestEmitter &e;
  plan::TiledProductOp op;
  plan::ScheduleAttr schedule;
  SizeTable &sizes;
  Access lhs, rhs;
  const Multiplier &multiplier;
  /// The height of a whole tile in this run. `tile.rows` is the most that it can be.
  Dim tileRows;
  Tile tile;
  Panels panels;
  Prefetcher prefetcher;
  size_t rowAxis;
  Dim rows;
  int64_t sweep, sweepColumns;
  Type element;
  /// The sums for the columns of one sweep. It has the rows of one tile, or with K blocking those
  /// of a whole row block.
  Value sums;
  /// The op that the microkernel computes too, by starting its sums at the op's value for zero.
  Operation *columnOffset;
  std::unique_ptr<TileEmitter> tiles;
  std::optional<HalfStrips> halves;
  std::optional<RowGroups> groups;
  /// An i1 on the stack.
  Value isFirstTask;
};

} // namespace

void codegen::emitAnchor(NestEmitter &e, plan::TiledProductOp op) { ProductEmitter(e, op).emit(); }
