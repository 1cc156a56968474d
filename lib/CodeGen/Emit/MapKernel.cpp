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

/// How far a task reaches along each axis. Finding the next task takes longer than a short row
/// does, so a task has several of those. A stage of a chain must keep tasks of one row, since the
/// chain calls it by rows.
static SmallVector<int64_t> chooseTaskShape(NestEmitter &e) {
  constexpr int64_t kLeastTaskElements = 1024;
  SmallVector<int64_t> task(e.shape.size(), 1);
  task.back() = kTaskElements;
  if (isa<plan::ChainOp>(e.nest->getParentOp()))
    return task;
  int64_t wanted = kLeastTaskElements;
  for (size_t axis = task.size() - 1; axis > 0 && wanted > 1; --axis) {
    int64_t size = std::max<int64_t>(e.shape[axis].getConstant().value_or(wanted), 1);
    task[axis - 1] = wanted = llvm::divideCeilSigned(wanted, size);
  }
  return task;
}

/// Visits the task's points along the axes from `axis` on. The point has the task's number there.
static void emitTask(NestEmitter &e, ArrayRef<int64_t> task, SmallVector<Index> point,
                     size_t axis) {
  const Dim &length = e.shape[axis];
  bool isWhole = (task[axis] - length).isKnownNonNegative();
  Index begin = isWhole ? e.size(0) : point[axis] * task[axis];
  Index end = isWhole ? e.size(length) : (begin + task[axis]).min(length);
  if (axis + 1 == task.size())
    return e.forEachVector({begin, end, length, e.getWidest()}, [&](const Index &at, Value mask) {
      point[axis] = at;
      e.finishPoints({point, axis, mask});
    });
  if (task[axis] == 1)
    return emitTask(e, task, point, axis + 1);
  e.loop(begin, end, 1, [&](const Index &at) {
    point[axis] = at;
    emitTask(e, task, point, axis + 1);
  });
}

static void emitInRows(NestEmitter &e) {
  SmallVector<int64_t> task = chooseTaskShape(e);
  Dims grid;
  for (auto [size, reach] : llvm::zip_equal(e.shape, task))
    grid.push_back(Dim::ceilDiv(size, reach));
  e.forEachTask(grid, [&](SmallVector<Index> point) { emitTask(e, task, std::move(point), 0); });
}

/// A stage of a chain has tasks of one row, but it may take neighbouring ones together.
static void emitStage(NestEmitter &e) {
  size_t rowAxis = e.shape.size() - 2;
  if (plan::isShort(e.shape[rowAxis]))
    return emitInRows(e);
  if (e.shape.back() != 1)
    return suitsSquares(e.nest) ? emitMapInSquares(e) : emitInRows(e);
  e.forEachRun(
      ArrayRef(e.shape).drop_back(), kLanes, [&](SmallVector<Index> point, const Index &count) {
        point.push_back(e.size(0));
        e.withFirstLanes(count, [&](Value mask) { e.finishPoints({point, rowAxis, mask}); });
      });
}

void codegen::emitMap(NestEmitter &e) {
  if (isa<plan::ChainOp>(e.nest->getParentOp()))
    return emitStage(e);
  if (!e.canSpreadRows())
    return emitInRows(e);
  if (e.nest.storesShortRowsTogether())
    return emitInterleaved(e);
  if (suitsSquares(e.nest))
    return emitMapInSquares(e);
  emitInRows(e);
}
