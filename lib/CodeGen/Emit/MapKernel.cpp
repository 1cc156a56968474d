// The kernel for a pointwise nest, which is one without an anchor.

#include "Kernels.h"
#include "quantc/Emitter/Shuffles.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Values = Emitter::Values;

/// A long axis is cut into tasks of this many elements, so that threads can share it.
static constexpr int64_t kTaskElements = 4096;

/// For short rows that follow each other in memory, such as the three colours of pixels. The lanes
/// lie across the rows, and the vectors for all the columns are interleaved and stored at once.
static void emitInterleaved(NestEmitter &e) {
  int64_t width = *e.shape.back().getConstant();
  llvm::MapVector<plan::StoreOp, Value> staged;
  for (plan::StoreOp op : e.nest.getOps<plan::StoreOp>())
    staged[op] = e.allocate(getMemoryType(getElementTypeOrSelf(op.getValue())), width * kLanes);

  e.forEachVectorOfRows(kTaskElements, [&](const Points &rows) {
    e.loop(e.size(0), e.size(width), 1, [&](const Index &column) {
      Points points = rows;
      points.first.back() = column;
      if (rows.mask)
        return e.finishPoints(points);
      e.finishPoints(points, NestEmitter::Known(), [&](plan::StoreOp op, Value lanes) {
        lanes = e.toStoredForm(Access::of(op.getView()), lanes);
        e.store(lanes, e.advance(staged[op], getElementTypeOrSelf(lanes), column * kLanes));
      });
    });
    if (rows.mask)
      return;
    for (auto [op, memory] : staged) {
      Access access = Access::of(op.getView());
      Type element = getMemoryType(access.element);
      Values columns;
      for (int64_t column : llvm::seq(width))
        columns.push_back(
            e.load(e.getVectorType(element), e.advance(memory, element, e.size(column * kLanes))));
      e.store(interleave(e, columns), e.getAddress(access, rows.first));
    }
  });
}

/// Finding the next task takes longer than a short row does, so a task has several of those. A
/// stage of a chain must keep tasks of one row, since the chain calls it by rows.
static int64_t countTaskRows(NestEmitter &e) {
  constexpr int64_t kLeastTaskElements = 512;
  if (e.shape.size() < 2 || isa<plan::ChainOp>(e.nest->getParentOp()))
    return 1;
  int64_t length = e.shape.back().getConstant().value_or(kLeastTaskElements);
  return llvm::divideCeilSigned(kLeastTaskElements, std::max<int64_t>(length, 1));
}

static void emitInRows(NestEmitter &e) {
  Dims grid = e.shape;
  Dim length = std::exchange(grid.back(), Dim::ceilDiv(grid.back(), kTaskElements));
  int64_t taskRows = countTaskRows(e);
  size_t rowAxis = grid.size() - 2;
  if (taskRows > 1)
    grid[rowAxis] = Dim::ceilDiv(grid[rowAxis], taskRows);
  e.forEachTask(grid, [&](SmallVector<Index> point) {
    Index begin = grid.back() == 1 ? e.size(0) : point.back() * kTaskElements;
    auto emitRow = [&] {
      e.forEachVector({begin, (begin + kTaskElements).min(length), length, e.getWidest()},
                      [&](const Index &at, Value mask) {
                        point.back() = at;
                        e.finishPoints({point, point.size() - 1, mask});
                      });
    };
    if (taskRows == 1)
      return emitRow();
    Index first = point[rowAxis] * taskRows;
    e.loop(first, (first + taskRows).min(e.shape[rowAxis]), 1, [&](const Index &row) {
      point[rowAxis] = row;
      emitRow();
    });
  });
}

void codegen::emitMap(NestEmitter &e) {
  if (!e.canSpreadRows())
    return emitInRows(e);
  if (e.nest.storesShortRowsTogether())
    return emitInterleaved(e);
  if (suitsSquares(e.nest))
    return emitMapInSquares(e);
  emitInRows(e);
}
