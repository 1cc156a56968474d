// Reductions and running sums.

#include "Kernels.h"
#include "Pointwise.h"
#include "ReduceAxis.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Values = Emitter::Values;

/// The columns of one task share their pages and cache lines.
static constexpr int64_t kTaskColumns = 64;

/// Whether the lanes should lie along the reduced axis, and not along the last.
static bool reducesAcrossLanes(NestEmitter &e, size_t axis, Type element) {
  // Integers may be combined in any order, so their lanes follow the memory.
  auto isContiguous = [&](plan::LoadOp op) { return Access::of(op.getView()).strides[axis] == 1; };
  return axis == e.shape.size() - 1 ||
         (!element.isF32() && llvm::any_of(e.nest.getOps<plan::LoadOp>(), isContiguous));
}

/// With `isRunning`, each partial result is stored.
static void emitReduction(NestEmitter &e, Combiner combiner, Value input, size_t axis,
                          const Access &result, bool isRunning) {
  size_t last = e.shape.size() - 1;
  Type element = result.element;
  bool acrossLanes = !isRunning && reducesAcrossLanes(e, axis, element);
  const Dim &length = e.shape[axis];
  Dim columns = axis == last ? 1 : e.shape[last];
  Dims grid = e.shape;
  grid[axis] = 1;
  if (!acrossLanes)
    grid[last] = Dim::ceilDiv(columns, kTaskColumns);

  e.forEachTask(grid, [&](SmallVector<Index> point) {
    auto getPoints = [&](const Index &position, size_t laneAxis, Value mask) {
      Points points = {point, laneAxis, mask};
      points.first[axis] = position;
      return points;
    };
    if (acrossLanes) {
      Value total = reduceAxis(e, length, combiner, element, [&](const Index &at, Value mask) {
        return e.evaluate(input, getPoints(at, axis, mask));
      });
      return e.writeOne(result, point, total);
    }
    Index begin = point[last] * kTaskColumns, end = (begin + kTaskColumns).min(columns);
    e.forEachVector({begin, end, columns, e.getWidest()}, [&](const Index &column, Value mask) {
      point[last] = column;
      Values total = e.loop(e.size(0), e.size(length), 1, emitNeutral(e, combiner, element),
                            [&](const Index &at, ValueRange old) {
                              Points points = getPoints(at, last, mask);
                              Value next = e.evaluate(input, points);
                              next = emitCombine(e, combiner, element, old[0], next);
                              if (isRunning)
                                e.write(result, points, next);
                              return Values{next};
                            });
      if (!isRunning)
        e.write(result, {point, last, mask}, total[0]);
    });
  });
}

void codegen::emitAnchor(NestEmitter &e, plan::ReduceOp op) {
  emitReduction(e, op.getCombiner(), op.getInput(), op.getAxis(), Access::of(op.getInto()),
                /*isRunning=*/false);
}

void codegen::emitAnchor(NestEmitter &e, plan::RunningSumOp op) {
  emitReduction(e, Combiner::Add, op.getInput(), op.getAxis(), Access::of(op.getInto()),
                /*isRunning=*/true);
}
