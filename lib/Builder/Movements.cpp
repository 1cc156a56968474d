#include "quantc/Builder/Compositions.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;

/// Exporters write the limits of int32 or int64 to mean "to the end".
static bool isOpenBound(const Dim &bound) {
  uint64_t magnitude = llvm::AbsoluteValue(bound.getConstant().value_or(0));
  return magnitude >= kMaxLateSize || magnitude == INT32_MAX || bound == INT32_MIN;
}

Value compose::reshapeInferring(Composer &c, Value x, Dims sizes) {
  auto isNegative = [](const Dim &size) { return size.isKnownNegative(); };
  if (!c.check(llvm::count_if(sizes, isNegative) == (llvm::is_contained(sizes, -1) ? 1 : 0),
               "cannot reshape " + formatDims(getDims(x)) + " to " + formatDims(sizes)))
    return x;
  if (failed(c.getBuilder().unifyReshapedSymbols(c.getLoc(), product(getDims(x)), product(sizes))))
    c.markFailed();
  for (Dim &size : sizes)
    size = c.getBuilder().updateSymbols(size);
  if (Dim *inferred = llvm::find(sizes, -1); inferred != sizes.end()) {
    *inferred = 1;
    *inferred = Dim::floorDiv(product(getDims(x)), product(sizes));
  }
  return c.reshape(x, sizes);
}

Value compose::replaceAxes(Composer &c, Value x, int64_t first, int64_t end, ArrayRef<Dim> sizes) {
  Dims dims = getDims(x);
  dims.insert(dims.erase(dims.begin() + first, dims.begin() + end), sizes.begin(), sizes.end());
  return dims == getDims(x) ? x : c.reshape(x, dims);
}

Value compose::mergeAxes(Composer &c, Value x, int64_t first, int64_t end) {
  return replaceAxes(c, x, first, end,
                     product(ArrayRef<Dim>(getDims(x)).slice(first, end - first)));
}

Value compose::splitAxis(Composer &c, Value x, int64_t axis, const Dim &count) {
  c.requireAtLeast(count, 1);
  return replaceAxes(c, x, axis, axis + 1, {count, Dim::floorDiv(getDims(x)[axis], count)});
}

Value compose::moveAxis(Composer &c, Value x, int64_t from, int64_t to) {
  auto order = llvm::to_vector(llvm::seq(getRank(x)));
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return permute(c, x, order);
}

Value compose::swapAxes(Composer &c, Value x, int64_t first, int64_t second) {
  auto order = llvm::to_vector(llvm::seq(getRank(x)));
  std::swap(order[first], order[second]);
  return permute(c, x, order);
}

Value compose::permute(Composer &c, Value x, ArrayRef<int64_t> order) {
  if (!c.check(llvm::size(order) == getRank(x) && isPermutationVector(order),
               "the order is not a permutation of " + Twine(getRank(x)) + " axes"))
    return x;
  return isIdentityPermutation(order) ? x : c.create<TransposeOp>(x, order);
}

Value compose::alongAxis(Composer &c, Value list, int64_t axis, int64_t rank) {
  Dims dims(rank - axis, 1);
  dims.front() = product(getDims(list));
  return c.reshape(list, dims);
}

Value compose::broadcast(Composer &c, Value x, ArrayRef<Dim> dims) {
  for (const Dim &size : dims)
    c.requireAtLeast(size, 0);
  c.requireBroadcast(getDims(x), dims);
  return c.create<BroadcastOp>(x, dims);
}

Value compose::tile(Composer &c, Value x, ArrayRef<Dim> repeats) {
  if (!c.check(llvm::size(repeats) == getRank(x), "expected " + Twine(getRank(x)) + " repeats"))
    return x;
  // Each repeated axis gets a new axis before it, which is broadcast. One broadcast takes as many
  // of them as the limit on ranks allows.
  Dims split, repeated, merged, later(repeats);
  int64_t room = std::max<int64_t>(kMaxRank - getRank(x), 1);
  for (auto [size, count] : llvm::zip(getDims(x), later)) {
    Dim now = size == 1 || room > 0 ? std::exchange(count, 1) : 1;
    if (size != 1 && now != 1) {
      split.push_back(1);
      repeated.push_back(now);
      --room;
    }
    split.push_back(size);
    repeated.push_back(size == 1 ? now : size);
    merged.push_back(size * now);
  }
  if (split == repeated)
    return x;
  return tile(c, c.reshape(broadcast(c, c.reshape(x, split), repeated), merged), later);
}

Value compose::concat(Composer &c, ArrayRef<Value> parts, int64_t axis) {
  Value first = parts.front();
  for (Value part : parts) {
    if (!c.check(getRank(part) == getRank(first),
                 "cannot join " + formatDims(getDims(first)) + " and " + formatDims(getDims(part))))
      return first;
    for (int64_t other : llvm::seq(getRank(first)))
      if (other != axis)
        c.requireEqual(getDims(first)[other], getDims(part)[other]);
  }
  return c.create<ConcatOp>(parts, axis);
}

SmallVector<Value> compose::split(Composer &c, Value x, int64_t axis, ArrayRef<Dim> lengths) {
  SmallVector<Value> parts;
  Dim start = 0;
  for (const Dim &length : lengths) {
    c.requireAtLeast(length, 0);
    parts.push_back(c.create<SliceOp>(x, axis, start, length));
    start = start + length;
  }
  c.requireEqual(start, getDims(x)[axis]);
  return parts;
}

Dim compose::resolveIndex(Composer &c, const Dim &index, const Dim &size) {
  ModelBuilder &builder = c.getBuilder();
  Dim isNegative = builder.sizes.isLess(index, 0);
  // Requiring an axis that is not empty keeps the size of x[n - 1:n] constant.
  if (!isNegative.getConstant() && !builder.sizes.isNonNegative(0 - index) &&
      (index == size - 1 || builder.assumesIndexSigns())) {
    c.requireAtLeast(index, 0);
    return index;
  }
  return index + isNegative * size;
}

/// Counts a negative bound from the end, and clamps it to [low, high].
static Dim resolveBound(Composer &c, const Dim &bound, const Dim &size, const Dim &low,
                        const Dim &high) {
  if (isOpenBound(bound))
    return bound.isKnownNegative() ? low : high;
  if (bound == 0)
    return 0;
  Dim position = resolveIndex(c, bound, size);
  // Assuming an axis that is not empty keeps the sizes of x[1:] and x[:-1] simple.
  if ((bound == 1 || bound == -1) && !size.getConstant() && (high == size || bound == -1)) {
    c.requireAtLeast(size, 1);
    return position;
  }
  const SizeEvaluator &sizes = c.getBuilder().sizes;
  if (position == bound)
    return sizes.min(position, high);
  position = sizes.max(position, low);
  return sizes.isNonNegative(0 - bound) ? position : sizes.min(position, high);
}

/// Bounds from data give long formulas, which multiply across axes, so a late symbol then stands
/// for the new length. A formula of the inputs' sizes is kept where possible, since it lets a run
/// lay out its memory before it starts.
static Value takeSlice(Composer &c, Value x, int64_t axis, const Dim &start, Dim count,
                       int64_t step) {
  int64_t mostFactors = c.getBuilder().isLate(count) ? 256 : kMaxSizeFactors / 2;
  int64_t others = product(getDims(withSize(x, axis, 1))).countFactors();
  if (count.countFactors() > 1 && count.countFactors() * (others + 1) > mostFactors)
    count = c.bindSize(c.sizeScalar(count), "length");
  return c.create<SliceOp>(x, axis, start, count, step);
}

/// `max(span, 0)`. If the span is itself such a maximum less some amount, the two maxima are
/// merged.
static Dim atLeastZero(const SizeEvaluator &sizes, const Dim &span) {
  for (const auto &[monomial, coefficient] : span.getTerms()) {
    if (coefficient != 1 || monomial.size() != 1 || monomial[0].kind != Dim::Atom::Kind::Max)
      continue;
    const Dim::Atom &inner = monomial[0];
    Dim rest = span - Dim(inner);
    if ((*inner.lhs == 0 || *inner.rhs == 0) && sizes.isNonNegative(0 - rest))
      return sizes.max(*inner.lhs + *inner.rhs + rest, 0);
  }
  return sizes.max(span, 0);
}

/// The length of `x[start:end]` for constant bounds. The formula mentions the size only once, so
/// that it does not double with each crop. Returns nothing for `x[-a:b]`, which has no such
/// formula.
static std::optional<Dim> measureCrop(const SizeEvaluator &sizes, const Dim &size, const Dim &start,
                                      const Dim &end) {
  if (!start.getConstant() || !end.getConstant() || isOpenBound(start))
    return std::nullopt;
  bool reachesEnd = isOpenBound(end) && !end.isKnownNegative();
  if (!reachesEnd && !end.isKnownNegative())
    return start.isKnownNegative()
               ? std::nullopt
               : std::optional(atLeastZero(sizes, sizes.min(size, end) - start));
  if (!reachesEnd && isOpenBound(end))
    return 0;
  Dim cut = reachesEnd ? 0 : end;
  return atLeastZero(sizes, start.isKnownNegative() ? sizes.min(size + cut, cut - start)
                                                    : size + cut - start);
}

static bool hasClamp(const Dim &size) {
  bool found = false;
  size.walk([&](const Dim::Atom &atom) {
    found |= atom.kind == Dim::Atom::Kind::Min || atom.kind == Dim::Atom::Kind::Max;
  });
  return found;
}

Value compose::slice(Composer &c, Value x, int64_t axis, const Dim &start, const Dim &end,
                     int64_t step) {
  Dim size = getDims(x)[axis];
  step = std::clamp(step, -kMaxLateSize, kMaxLateSize);
  if (size == 0 || !c.check(step != 0, "the step is zero"))
    return x;
  if (step < 0)
    c.requireAtLeast(size, 1);
  Dim high = step > 0 ? size : size - 1;
  Dim first = resolveBound(c, start, size, 0, high);
  Dim limit = resolveBound(c, end, size, step > 0 ? 0 : -1, high);
  // Both are clamped, so a span that starts or ends at the edge is never negative.
  bool touchesEdge = step == 1 && (first == 0 || limit == size);
  Dim count = touchesEdge ? limit - first : Dim::countSteps(first, limit, step);
  // `x[:a]` and `x[a:]` keep the formulas that add up to the size, unless it was cropped before.
  if (step > 0 && (!touchesEdge || hasClamp(size)))
    if (std::optional<Dim> span = measureCrop(c.getBuilder().sizes, size, start, end);
        span && Dim::ceilDiv(*span, step).countFactors() < count.countFactors())
      count = Dim::ceilDiv(*span, step);
  return takeSlice(c, x, axis, first, count, step);
}

Value compose::flip(Composer &c, Value x, int64_t axis) {
  Dim size = getDims(x)[axis];
  return c.create<SliceOp>(x, axis, size - 1, size, -1);
}

static Value padFromItself(Composer &c, Value x, int64_t axis, const Dim &before, const Dim &after,
                           Border border) {
  Dim size = getDims(x)[axis];
  c.requireAtLeast(size, 1);
  if (border == Border::Edge) {
    auto repeat = [&](const Dim &position, const Dim &count) {
      Value edge = c.create<SliceOp>(x, axis, position, Dim(1));
      return c.create<BroadcastOp>(edge, getDims(withSize(x, axis, count)));
    };
    SmallVector<Value> parts = {x};
    if (before != 0)
      parts.insert(parts.begin(), repeat(0, before));
    if (after != 0)
      parts.push_back(repeat(size - 1, after));
    return c.create<ConcatOp>(parts, axis);
  }
  // Where the border is sure to be shorter than the axis, only the border need be copied.
  if ((size - 1 - before).isKnownNonNegative() && (size - 1 - after).isKnownNonNegative()) {
    bool wraps = border == Border::Wrap;
    int64_t step = wraps ? 1 : -1;
    SmallVector<Value> parts = {x};
    if (before != 0)
      parts.insert(parts.begin(),
                   c.create<SliceOp>(x, axis, wraps ? size - before : before, before, step));
    if (after != 0)
      parts.push_back(c.create<SliceOp>(x, axis, wraps ? 0 : size - 2, after, step));
    return c.create<ConcatOp>(parts, axis);
  }
  Expr offsets = Expr(c, c.iota(before + size + after)) - Expr(c, c.sizeScalar(before));
  Expr period(c, c.sizeScalar(border == Border::Wrap ? size : Dim::max(2 * size - 2, 1)));
  Expr positions = modulo(offsets, period, /*floors=*/true);
  if (border == Border::Reflect)
    positions = min(positions, period - positions);
  return c.create<GatherOp>(x, positions, axis);
}

Value compose::pad(Composer &c, Value x, ArrayRef<Dim> before, ArrayRef<Dim> after, Border border,
                   Value fill) {
  auto addFill = [&](const Dims &atStart, const Dims &atEnd) -> Value {
    return c.create<PadOp>(x, fill ? c.reshape(fill, {}) : c.scalarLike(x, 0), atStart, atEnd);
  };
  Dims first(before), last(after);
  for (int64_t axis : llvm::seq(getRank(x))) {
    first[axis] = c.getBuilder().sizes.max(before[axis], 0);
    last[axis] = c.getBuilder().sizes.max(after[axis], 0);
    if (first[axis] == before[axis] && last[axis] == after[axis])
      continue;
    if (border == Border::Fill && (first[axis] != 0 || last[axis] != 0)) {
      // Padding comes before cropping, since the crop at one end may reach into the padding of the
      // other.
      Dims atStart(getRank(x), 0), atEnd = atStart;
      atStart[axis] = first[axis];
      atEnd[axis] = last[axis];
      x = addFill(atStart, atEnd);
    }
    Dim start = first[axis] - before[axis];
    Dim kept = getDims(x)[axis] - start - (last[axis] - after[axis]);
    c.requireAtLeast(kept, 0);
    x = takeSlice(c, x, axis, start, kept, 1);
    if (border == Border::Fill)
      first[axis] = last[axis] = 0;
  }
  if (border == Border::Fill)
    return addFill(first, last);
  for (int64_t axis : llvm::seq(getRank(x)))
    if (first[axis] != 0 || last[axis] != 0)
      x = padFromItself(c, x, axis, first[axis], last[axis], border);
  return x;
}
