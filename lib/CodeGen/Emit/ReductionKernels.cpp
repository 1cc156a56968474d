// Reductions and running sums.

#include "Kernels.h"
#include "Pointwise.h"
#include "ReduceAxis.h"
#include "Terms.h"
#include "quantc/Emitter/Shuffles.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Values = Emitter::Values;

/// A task takes this many neighbouring columns, so that it uses whole cache lines of each row.
static constexpr int64_t kTaskColumns = 64;

/// A last axis up to this long is reduced for many rows at once.
static constexpr int64_t kMaxShortRow = 8;

/// Whether the lanes should lie along the reduced axis, and not along the last.
static bool reducesAcrossLanes(NestEmitter &e, size_t axis, Combiner combiner, Type element) {
  // If the order of the terms cannot change the result, the lanes go where the loads are
  // contiguous.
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

static bool isPerColumn(plan::LoadOp op) {
  Dims strides = Access::of(op.getView()).strides;
  return strides.end()[-2] == 0 && strides.back() == 1;
}

/// Whether whole rows fill a vector, and each load can read several rows as if they were one.
static bool canJoinRows(NestEmitter &e) {
  int64_t width = e.shape.back().getConstant().value_or(0);
  auto runsOn = [&](plan::LoadOp op) {
    Dims strides = Access::of(op.getView()).strides;
    return isPerColumn(op) || strides.end()[-2] == strides.back() * width;
  };
  return (width == 2 || width == 4) && e.canSpreadRows() &&
         llvm::all_of(e.nest.getOps<plan::LoadOp>(), runsOn) &&
         e.nest.getOps<plan::LookUpOp>().empty() && e.nest.getOps<plan::PositionOp>().empty();
}

/// Reduces the rows of a few columns. Their terms are computed several rows at a time. Where the
/// order counts, they are then combined row by row.
static void emitFewColumns(NestEmitter &e, Combiner combiner, Value input, const Access &result) {
  size_t last = e.shape.size() - 1;
  int64_t width = *e.shape.back().getConstant();
  Dim length = e.shape[last - 1] * width;
  Type element = result.element;
  Terms combine(e, combiner, element);
  auto combineRows = [&](Value totals, Value rows) {
    for (int64_t first = 0; first < e.getLanes(); first += width)
      totals = combine(totals, takeLanes(e, rows, first, width));
    return totals;
  };
  e.forEachTask(ArrayRef(e.shape).drop_back(2), [&](SmallVector<Index> point) {
    point.append(2, e.size(0));
    Points firstRow = {point, last, e.firstLanes(e.size(width))};
    SmallVector<std::pair<Value, Value>> perColumn;
    for (plan::LoadOp op : llvm::make_filter_range(e.nest.getOps<plan::LoadOp>(), isPerColumn))
      perColumn.emplace_back(op, e.evaluate(op, firstRow));
    Value neutral = combine.getNeutral(), start = takeLanes(e, neutral, 0, width);
    bool inAnyOrder = isExact(combiner, element);

    auto addRows = [&](const Index &at, Value mask, ValueRange old) {
      auto columns =
          llvm::map_to_vector(llvm::seq(e.getLanes()), [&](int64_t lane) { return lane % width; });
      NestEmitter::Known known;
      for (auto [load, row] : perColumn)
        known[load] = e.make<vector::ShuffleOp>(row, row, columns);
      Points points = {point, last, mask};
      points.first.back() = at;
      Value rows = combine.encode(e.evaluate(input, points, known));
      if (mask)
        rows = e.select(mask, rows, neutral);
      return Values{inAnyOrder ? e.combineParts(old.front(), rows, combine, inAnyOrder)
                               : combineRows(old.front(), rows)};
    };
    Value totals = e.forEachVector({e.size(0), e.size(length), length, e.getWidest()},
                                   inAnyOrder ? neutral : start, addRows)
                       .front();
    if (inAnyOrder)
      totals = combineRows(start, totals);
    for (int64_t column : llvm::seq(width)) {
      point.back() = e.size(column);
      e.writeOne(result, point, combine.decode(e.make<vector::ExtractOp>(totals, column)));
    }
  });
}

/// The bytes that a sum of integers widens, if that is all that it does to get its terms.
static Value findSummedBytes(Combiner combiner, Value input) {
  auto widening = input.getDefiningOp<CastOp>();
  Type element = getElementTypeOrSelf(input);
  bool sumsBytes = combiner == Combiner::Add && widening &&
                   (element.isInteger(32) || element.isInteger(64)) &&
                   getElementTypeOrSelf(widening.getInput()).isInteger(8);
  return sumsBytes ? widening.getInput() : Value();
}

/// Adds up a vector of bytes in kLanes sums of 32 bits, whichever lane each goes to.
static Value sumBytes(NestEmitter &e, Value bytes, Type byte) {
  Type i32 = e.getI32Type();
  Value zeros = e.constant(VectorType::get(kLanes, i32), 0), ones = e.constant(bytes.getType(), 1);
  if (e.target.byteDot && e.getLanes() == 4 * kLanes)
    return isUnsigned(byte) ? e.target.byteDot(e, zeros, bytes, ones)
                            : e.target.byteDot(e, zeros, ones, bytes);
  return e.combineParts(zeros, emitCast(e, bytes, byte, i32),
                        [&](Value a, Value b) { return e.make<arith::AddIOp>(a, b); });
}

/// Reduces the elements along `axis`, from `point` on, to a vector of kLanes encoded terms.
static Value reduceAlong(NestEmitter &e, Combiner combiner, Value input, ArrayRef<Index> point,
                         size_t axis) {
  Type element = getElementTypeOrSelf(input);
  Terms terms(e, combiner, element);
  const Dim &length = e.shape[axis];
  auto evaluate = [&](Value value, const Index &at, Value mask) {
    Points points = {SmallVector<Index>(point), axis, mask};
    points.first[axis] = at;
    return e.evaluate(value, points);
  };
  Value bytes = findSummedBytes(combiner, input);
  if (!bytes)
    return reduceToLanes(
        e, length, terms.getNeutral(), terms, isExact(combiner, element),
        [&](const Index &at, Value mask) { return terms.encode(evaluate(input, at, mask)); });
  auto addBytes = [&](const Index &at, Value mask, ValueRange old) {
    Value sums = sumBytes(e, evaluate(bytes, at, mask), getElementTypeOrSelf(bytes));
    Value total = terms(
        old[0], element.isInteger(64) ? e.make<arith::ExtSIOp>(old[0].getType(), sums) : sums);
    return Values{mask ? e.select(mask, total, old[0]) : total};
  };
  return e.forEachVector({e.size(0), e.size(length), length, e.getWidest()}, terms.getNeutral(),
                         addBytes)[0];
}

/// The lanes lie along the reduced axis. A task has one total, and neighbouring tasks reduce their
/// lanes together.
static void emitAcrossLanes(NestEmitter &e, Combiner combiner, Value input, size_t axis,
                            const Access &result) {
  Terms terms(e, combiner, result.element);
  Dims grid = e.shape;
  grid.erase(grid.begin() + axis);
  auto restoreAxis = [&](SmallVector<Index> task) {
    task.insert(task.begin() + axis, e.size(0));
    return task;
  };
  if (grid.empty() || grid.back() == 1)
    return e.forEachTask(grid, [&](SmallVector<Index> task) {
      SmallVector<Index> point = restoreAxis(std::move(task));
      Value lanes = reduceAlong(e, combiner, input, point, axis);
      e.writeOne(result, point, terms.decode(e.reduceLanes(lanes, terms)));
    });

  size_t runAxis = axis == grid.size() ? axis - 1 : grid.size();
  RowTotals totals(e, getElementTypeOrSelf(terms.getNeutral()));
  e.forEachRun(grid, kLanes, [&](SmallVector<Index> task, const Index &count) {
    SmallVector<Index> first = restoreAxis(std::move(task));
    e.loop(e.size(0), count, 1, [&](const Index &row) {
      SmallVector<Index> point = first;
      point[runAxis] = first[runAxis] + row;
      totals.set(row, reduceAlong(e, combiner, input, point, axis));
    });
    Value reduced = terms.decode(totals.reduce(terms));
    e.withFirstLanes(count, [&](Value mask) { e.write(result, {first, runAxis, mask}, reduced); });
  });
}

/// With `isRunning`, each partial result is stored.
static void emitReduction(NestEmitter &e, Combiner combiner, Value input, size_t axis,
                          const Access &result, bool isRunning) {
  size_t last = e.shape.size() - 1;
  Type element = result.element;
  if (!isRunning && reducesAcrossLanes(e, axis, combiner, element))
    return emitAcrossLanes(e, combiner, input, axis, result);
  const Dim &length = e.shape[axis];
  Dim columns = axis == last ? 1 : e.shape[last];
  Dims grid = e.shape;
  grid[axis] = 1;
  grid[last] = Dim::ceilDiv(columns, kTaskColumns);

  e.forEachTask(grid, [&](SmallVector<Index> point) {
    Index begin = point[last] * kTaskColumns, end = (begin + kTaskColumns).min(columns);
    e.forEachVector({begin, end, columns, e.getWidest()}, [&](const Index &column, Value mask) {
      point[last] = column;
      Terms terms(e, combiner, element);
      Values total = e.loop(e.size(0), e.size(length), 1, terms.getNeutral(),
                            [&](const Index &at, ValueRange old) {
                              Points points = {point, last, mask};
                              points.first[axis] = at;
                              Value next = terms(old[0], terms.encode(e.evaluate(input, points)));
                              if (isRunning)
                                e.write(result, points, terms.decode(next));
                              return Values{next};
                            });
      if (!isRunning)
        e.write(result, {point, last, mask}, terms.decode(total[0]));
    });
  });
}

void codegen::emitAnchor(NestEmitter &e, plan::ReduceOp op) {
  int64_t length = e.shape.back().getConstant().value_or(0);
  if (op.getAxis() == llvm::size(e.shape) - 1 && length > 0 && length <= kMaxShortRow &&
      e.canSpreadRows())
    return emitShortRows(e, op.getCombiner(), op.getInput(), Access::of(op.getInto()));
  if (op.getAxis() == llvm::size(e.shape) - 2 && canJoinRows(e))
    return emitFewColumns(e, op.getCombiner(), op.getInput(), Access::of(op.getInto()));
  emitReduction(e, op.getCombiner(), op.getInput(), op.getAxis(), Access::of(op.getInto()),
                /*isRunning=*/false);
}

void codegen::emitAnchor(NestEmitter &e, plan::RunningSumOp op) {
  emitReduction(e, Combiner::Add, op.getInput(), op.getAxis(), Access::of(op.getInto()),
                /*isRunning=*/true);
}
