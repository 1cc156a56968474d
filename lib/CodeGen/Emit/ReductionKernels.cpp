// Reductions and running sums.

#include "Kernels.h"
#include "Pointwise.h"
#include "ReduceAxis.h"
#include "quantc/Emitter/Shuffles.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Values = Emitter::Values;

/// The columns of one task share their pages and cache lines.
static constexpr int64_t kTaskColumns = 64;

/// A last axis up to this long is reduced for many rows at once.
static constexpr int64_t kMaxShortRow = 8;

/// Whether the lanes should lie along the reduced axis, and not along the last.
static bool reducesAcrossLanes(NestEmitter &e, size_t axis, Combiner combiner, Type element) {
  // Where the order changes nothing, the lanes follow the memory.
  auto isContiguous = [&](plan::LoadOp op) { return Access::of(op.getView()).strides[axis] == 1; };
  bool suitsLanes = llvm::any_of(e.nest.getOps<plan::LoadOp>(), isContiguous) ||
                    (plan::isShort(e.shape.back()) && !plan::isShort(e.shape[axis]) &&
                     axis == e.shape.size() - 2);
  return axis == e.shape.size() - 1 || (isExact(combiner, element) && suitsLanes);
}

/// Each lane has a row of its own. The elements of a row are combined in the same tree as if they
/// were the lanes of one vector.
static void emitShortRows(NestEmitter &e, Combiner combiner, Value input, const Access &result) {
  constexpr int64_t kTaskRows = 1024;
  int64_t length = *e.shape.back().getConstant();
  Type element = result.element;
  Value staged = e.allocate(getRegisterType(element), length * kLanes);
  auto combine = [&](Value a, Value b) { return emitCombine(e, combiner, element, a, b); };
  e.forEachVectorOfRows(kTaskRows, [&](const Points &rows) {
    e.loop(e.size(0), e.size(length), 1, [&](const Index &at) {
      Points points = rows;
      points.first.back() = at;
      Value neutral = emitNeutral(e, combiner, element);
      e.store(combine(neutral, e.evaluate(input, points)), e.advance(staged, element, at * kLanes));
    });
    Values terms = llvm::map_to_vector(llvm::seq(length), [&](int64_t at) {
      return e.load(e.getVectorType(element), e.advance(staged, element, e.size(at * kLanes)));
    });
    for (int64_t half = kLanes / 2; half > 0; half /= 2)
      for (int64_t at = 0; at < half && at + half < length; ++at)
        terms[at] = combine(terms[at], terms[at + half]);
    e.write(result, rows, terms.front());
  });
}

/// Reduces the rows of a few columns. Their terms are computed with a row in each lane, and then
/// combined one by one, in order.
static void emitFewColumns(NestEmitter &e, Combiner combiner, Value input, const Access &result) {
  size_t rowAxis = e.shape.size() - 2;
  const Dim &rows = e.shape[rowAxis];
  int64_t width = *e.shape.back().getConstant();
  Type element = result.element;
  e.forEachTask(ArrayRef(e.shape).drop_back(2), [&](SmallVector<Index> point) {
    point.append(2, e.size(0));
    Value neutral = emitNeutral(e, combiner, element);
    auto addRows = [&](const Index &row, Value mask, ValueRange old) {
      Values columns = llvm::map_to_vector(llvm::seq(width), [&](int64_t column) {
        Points points = {point, rowAxis, mask};
        points.first[rowAxis] = row;
        points.first.back() = e.size(column);
        Value terms = e.evaluate(input, points);
        return mask ? e.select(mask, terms, neutral) : terms;
      });
      Value terms = interleave(e, columns), totals = old.front();
      for (int64_t each : llvm::seq(kLanes))
        totals =
            emitCombine(e, combiner, element, totals, takeLanes(e, terms, each * width, width));
      return Values{totals};
    };
    Values totals =
        e.forEachVector({e.size(0), e.size(rows), rows}, takeLanes(e, neutral, 0, width), addRows);
    for (int64_t column : llvm::seq(width)) {
      point.back() = e.size(column);
      e.writeOne(result, point, e.make<vector::ExtractOp>(totals.front(), column));
    }
  });
}

/// With `isRunning`, each partial result is stored.
static void emitReduction(NestEmitter &e, Combiner combiner, Value input, size_t axis,
                          const Access &result, bool isRunning) {
  size_t last = e.shape.size() - 1;
  Type element = result.element;
  bool acrossLanes = !isRunning && reducesAcrossLanes(e, axis, combiner, element);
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
  int64_t length = e.shape.back().getConstant().value_or(0);
  if (op.getAxis() == llvm::size(e.shape) - 1 && length > 0 && length <= kMaxShortRow &&
      e.canSpreadRows())
    return emitShortRows(e, op.getCombiner(), op.getInput(), Access::of(op.getInto()));
  if (op.getAxis() == llvm::size(e.shape) - 2 && length > 0 && plan::isShort(length) &&
      e.canSpreadRows() && !isExact(op.getCombiner(), op.getInto().getType().getElement()))
    return emitFewColumns(e, op.getCombiner(), op.getInput(), Access::of(op.getInto()));
  emitReduction(e, op.getCombiner(), op.getInput(), op.getAxis(), Access::of(op.getInto()),
                /*isRunning=*/false);
}

void codegen::emitAnchor(NestEmitter &e, plan::RunningSumOp op) {
  emitReduction(e, Combiner::Add, op.getInput(), op.getAxis(), Access::of(op.getInto()),
                /*isRunning=*/true);
}
