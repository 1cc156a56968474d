// Operators whose results have sizes that depend on the data.

#include "quantc/Builder/Compositions.h"
#include "quantc/Builder/Control.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;

static Expr take(Composer &c, Value x, Value positions) {
  return {c, c.create<GatherOp>(x, positions, 0)};
}

static Value countTruths(Expr list) {
  return reduce(list.cast(list.getComposer().getI64Type()), Combiner::Add, 0);
}

Value compose::findNonzero(Composer &c, Value x) {
  Expr list(c, c.cast(mergeAxes(c, x, 0, getRank(x)), c.getBuilder().getI1Type()));
  Dim count = c.bindSize(countTruths(list), "found");
  return c.create<FindOp>(getTensorType(count, c.getI64Type()), Value(list));
}

SmallVector<Value> compose::findCoordinates(Composer &c, Value x) {
  Expr rest(c, findNonzero(c, x));
  SmallVector<Value> coordinates(std::max<int64_t>(getRank(x), 1));
  for (int64_t axis = getRank(x) - 1; axis > 0; --axis) {
    Expr size(c, c.sizeScalar(getDims(x)[axis])), quotient = rest / size;
    coordinates[axis] = rest - quotient * size;
    rest = quotient;
  }
  coordinates.front() = rest;
  return coordinates;
}

/// The list in which position `order[i]` holds `values[i]`.
static Value putInOrder(Composer &c, Value order, Value values) {
  return scatterAt(c, values, order, values, Combiner::Replace);
}

/// Brings a list into the order of its keys, with NaN last.
static Value sortStably(Expr keys, Value list) {
  Composer &c = keys.getComposer();
  auto findOrder = [&](Value by) {
    return topPositions(c, by, 0, getDims(list)[0], /*largest=*/false);
  };
  Value order = findOrder(keys);
  if (isa<FloatType>(keys.getElement())) {
    Value isNaN = differ(keys, keys).cast(c.getI64Type());
    order = take(c, order, findOrder(take(c, isNaN, order)));
  }
  return take(c, list, order);
}

UniqueRows compose::findUniqueRows(Composer &c, Value matrix, bool isSorted) {
  Type i64 = c.getI64Type();
  if (getElementTypeOrSelf(matrix).isInteger(1))
    matrix = c.cast(matrix, i64);
  Dim rows = getDims(matrix)[0], width = getDims(matrix)[1];
  Expr all(c, c.iota(rows));
  // Stable sorts by each column, from the last, give the lexicographic order.
  Results sorted =
      loop(c, width, /*isConditional=*/false, Value(all),
           [&](const Dim &step, SmallVector<Value> states) -> Results {
             Value keys =
                 take(c, takeRow(c, swapAxes(c, matrix, 0, 1), width - 1 - step), states[0]);
             return SmallVector<Value>{sortStably({c, keys}, states[0])};
           });
  Value order = failed(sorted) ? Value(all) : sorted->front();

  Expr own = take(c, matrix, order), previous = take(c, matrix, take(c, order, max(all - 1, 0)));
  // All NaNs count as one value.
  Expr differs = differ(own, previous) & (equal(own, own) | equal(previous, previous));
  Expr isFirst =
      equal(all, 0) | (all.with(dropAxes(c, reduce(differs.cast(i64), Combiner::Add, 1), 1)) > 0);
  Expr starts(c, findNonzero(c, isFirst));
  Dim count = getDims(starts).front();
  Value bounds = concat(c, {starts, c.sizeList(rows)}, 0), flags = isFirst.cast(i64);
  Expr ranks(c, c.create<RunningSumOp>(flags.getType(), flags, 0));
  UniqueRows unique = {take(c, order, starts),
                       all.with(c.create<SliceOp>(bounds, 0, Dim(1), count)) - starts,
                       putInOrder(c, order, ranks - 1)};
  if (isSorted)
    return unique;
  Value byAppearance = topPositions(c, unique.firsts, 0, count, /*largest=*/false);
  return {take(c, unique.firsts, byAppearance), take(c, unique.counts, byAppearance),
          take(c, putInOrder(c, byAppearance, c.iota(count)), unique.places)};
}

/// Suppresses among the `count` boxes that rank highest.
static Value suppressAmongBest(Composer &c, Value boxes, Value ranked, const Dim &count,
                               const Dim &limit, Value maxOverlap) {
  Value order = topPositions(c, ranked, 0, count, /*largest=*/true);
  Value corners = c.create<GatherOp>(swapAxes(c, boxes, 0, 1), order, 1);
  auto getCorner = [&](int64_t index) { return Expr(c, takeRow(c, corners, index)); };
  std::array<Expr, 2> lows = {min(getCorner(0), getCorner(2)), min(getCorner(1), getCorner(3))};
  std::array<Expr, 2> highs = {max(getCorner(0), getCorner(2)), max(getCorner(1), getCorner(3))};
  Value isKept =
      c.create<SuppressOp>(getTensorType(count, c.getBuilder().getI1Type()), Value(lows[0]),
                           Value(lows[1]), Value(highs[0]), Value(highs[1]), maxOverlap,
                           DimAttr::get(maxOverlap.getContext(), Dim::min(limit, count)));
  return take(c, order, findNonzero(c, isKept));
}

Value compose::suppressOverlaps(Composer &c, Value boxes, Value scores, const Dim &limit,
                                Value maxOverlap, Value minScore) {
  // No box depends on a worse one. So if the best few fill the limit, the rest need no sorting.
  constexpr int64_t kCandidatesPerResult = 8;
  Dim count = getDims(scores).front();
  Expr ranked(c, scores);
  if (minScore) {
    Expr passes = ranked > ranked.with(minScore);
    count = c.bindSize(countTruths(passes), "candidates");
    ranked = select(passes, ranked, -HUGE_VAL);
  }
  Dim most = Dim::min(Dim::max(limit, 0), count);
  // Exporters write the largest integer for no limit. One attempt is then always enough.
  Dim few = limit.getConstant() >= INT32_MAX ? count : Dim::min(most * kCandidatesPerResult, count);
  Value first = suppressAmongBest(c, boxes, ranked, few, limit, maxOverlap);
  if (few == count)
    return first;
  auto asScalar = [&](const Dim &size) { return Expr(c, c.sizeScalar(size)); };
  Results kept = branch(
      c, (asScalar(getDims(first).front()) < asScalar(most)) & (asScalar(few) < asScalar(count)),
      [&]() -> Results {
        return SmallVector<Value>{suppressAmongBest(c, boxes, ranked, count, limit, maxOverlap)};
      },
      [&]() -> Results { return SmallVector<Value>{first}; });
  return failed(kept) ? first : kept->front();
}
