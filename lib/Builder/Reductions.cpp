#include "quantc/Builder/Compositions.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;

Expr compose::reduce(Expr x, Combiner combiner, ArrayRef<int64_t> axes) {
  Composer &c = x.getComposer();
  if (Type element = x.getElement(); element.isInteger(1)) {
    Expr bytes = x.cast(c.getBuilder().getIntegerType(8, /*isSigned=*/false));
    return reduce(bytes, combiner == Combiner::Add ? Combiner::Max : combiner, axes).cast(element);
  }
  Value result = x;
  auto inOrder = llvm::filter_to_vector(llvm::reverse(llvm::seq(getRank(x))), [&](int64_t axis) {
    return llvm::is_contained(axes, axis);
  });
  // Reducing the last axis is the slowest, so it goes last if the order cannot change the result.
  if (isExact(combiner, x.getElement()) && !inOrder.empty() && inOrder.front() == getRank(x) - 1)
    std::rotate(inOrder.begin(), inOrder.begin() + 1, inOrder.end());
  for (int64_t axis : inOrder) {
    if (combiner == Combiner::Add)
      result = c.create<SumOp>(result, axis);
    else if (combiner == Combiner::Mul)
      result = c.create<ReduceMulOp>(result, axis);
    else if (combiner == Combiner::Min)
      result = c.create<ReduceMinOp>(result, axis);
    else
      result = c.create<ReduceMaxOp>(result, axis);
  }
  return x.with(result);
}

Expr compose::reduceSaturating(Expr x, Combiner combiner, ArrayRef<int64_t> axes) {
  if (!x.getElement().isSignlessInteger() || x.getElement().isInteger(1) || axes.empty())
    return reduce(x, combiner, axes);
  // The axes become one, since a partial result could saturate where the whole does not.
  Composer &c = x.getComposer();
  int64_t first = *llvm::min_element(axes), end = first;
  Dims reduced = getDims(x);
  Value gathered = x;
  for (int64_t axis : llvm::seq(getRank(x))) {
    if (llvm::is_contained(axes, axis)) {
      gathered = moveAxis(c, gathered, axis, end++);
      reduced[axis] = 1;
    }
  }
  Value merged = mergeAxes(c, gathered, first, end);
  Value total = combiner == Combiner::Add
                    ? c.create<SumOp>(merged, first, /*saturating=*/true)
                    : c.create<ReduceMulOp>(merged, first, /*saturating=*/true);
  return x.with(merged == x ? total : c.reshape(total, reduced));
}

/// Even a 64-bit sum could overflow, so this sums each term's quotient and remainder separately.
static Expr meanOfWideIntegers(Expr x, Expr count, ArrayRef<int64_t> axes) {
  Expr quotients = x / count, remainders = reduce(x - quotients * count, Combiner::Add, axes);
  Expr carry = remainders / count, rest = remainders - carry * count;
  Expr result = reduce(quotients, Combiner::Add, axes) + carry;
  return select(equal(sign(result) + sign(rest), 0), result + sign(rest), result);
}

Expr compose::mean(Expr x, ArrayRef<int64_t> axes, bool emptyIsZero) {
  Composer &c = x.getComposer();
  Type element = x.getElement();
  Dim size = 1;
  for (int64_t axis : axes)
    size = size * getDims(x)[axis];
  if (emptyIsZero)
    size = Dim::max(size, 1);
  if (element.isInteger(64))
    return meanOfWideIntegers(x, x.with(c.sizeScalar(size)).cast(element), axes);
  Expr total = reduce(element.isInteger() ? x.cast(c.getI64Type()) : x, Combiner::Add, axes);
  return (total / x.with(c.sizeScalar(size)).cast(total.getElement())).cast(element);
}

Value compose::dropAxes(Composer &c, Value x, ArrayRef<int64_t> axes) {
  Dims kept;
  for (auto [axis, size] : llvm::enumerate(getDims(x))) {
    if (llvm::is_contained(axes, axis))
      c.requireEqual(size, 1);
    else
      kept.push_back(size);
  }
  return c.reshape(x, kept);
}

/// Applies a function of rows to the axes `[first, end)`, taken as one.
static Expr onRows(Expr x, int64_t first, int64_t end, function_ref<Value(Value)> function) {
  Composer &c = x.getComposer();
  Value merged = mergeAxes(c, x, first, end);
  int64_t last = getRank(merged) - 1;
  Value result = swapAxes(c, function(swapAxes(c, merged, first, last)), first, last);
  return x.with(merged == x ? result : c.reshape(result, getDims(x)));
}

Expr compose::softmax(Expr x, int64_t first, int64_t end) {
  if (x.getElement().isF64()) {
    auto axes = llvm::to_vector(llvm::seq(first, end));
    Expr weights = exp(x - reduce(x, Combiner::Max, axes));
    return weights / reduce(weights, Combiner::Add, axes);
  }
  return onRows(x, first, end, [&](Value rows) {
    return x.getComposer().create<SoftmaxOp>(rows.getType(), rows);
  });
}

Expr compose::logSoftmax(Expr x, int64_t first, int64_t end) {
  auto axes = llvm::to_vector(llvm::seq(first, end));
  Expr shifted = x - reduce(x, Combiner::Max, axes);
  // The largest term is 1. It is left out of the sum, where it would swamp the small ones.
  Expr isLargest = equal(shifted, 0);
  Expr ties = reduce(select(isLargest, x.constant(1), 0), Combiner::Add, axes) - 1;
  Expr smaller = reduce(select(isLargest, 0, exp(shifted)), Combiner::Add, axes);
  return shifted - logOfOnePlus(ties + smaller);
}

Expr compose::layerNorm(Expr x, int64_t axis, double epsilon) {
  if (x.getElement().isF64())
    return rmsNorm(x - mean(x, llvm::to_vector(llvm::seq(axis, getRank(x)))), axis, epsilon);
  return onRows(x, axis, getRank(x), [&](Value rows) {
    return x.getComposer().create<LayerNormOp>(rows.getType(), rows,
                                               APFloat(static_cast<float>(epsilon)));
  });
}

Expr compose::rmsNorm(Expr x, int64_t axis, double epsilon) {
  return x * (1 / sqrt(mean(x * x, llvm::to_vector(llvm::seq(axis, getRank(x)))) + epsilon));
}

Expr compose::scaleAndShift(Expr x, Value scale, Value shift) {
  if (scale)
    x = x * x.with(scale);
  return shift ? x + x.with(shift) : x;
}

Expr compose::scaleAndShiftChannels(Expr x, Value scale, Value shift) {
  Composer &c = x.getComposer();
  if (!c.checkRank(x, 2, kMaxRank, "an input"))
    return x;
  auto perChannel = [&](Value list) { return list ? alongAxis(c, list, 1, getRank(x)) : list; };
  scale = perChannel(scale);
  return scaleAndShift(x, scale, perChannel(shift));
}

/// Every step keeps the input's shape or reduces it, so the channels can stay last in memory.
Expr compose::groupNorm(Expr x, const Dim &groups, double epsilon) {
  Composer &c = x.getComposer();
  if (!c.checkRank(x, 2, kMaxRank, "an input"))
    return x;
  auto groupMean = [&](Expr values) {
    Expr perChannel = mean(values, getPositionAxes(x));
    if (groups == getDims(x)[1])
      return perChannel;
    Value grouped = splitAxis(c, perChannel, 1, groups);
    Value spread = c.create<BroadcastOp>(mean(x.with(grouped), 2), getDims(grouped));
    return x.with(c.reshape(spread, getDims(perChannel)));
  };
  Expr average = groupMean(x), centered = x - average;
  Expr factor = 1 / sqrt(groupMean(centered * centered) + epsilon);
  return centered * factor;
}

/// The statistics fold into one scale and one shift, which join the layer before.
Expr compose::batchNorm(Expr x, Value scale, Value shift, Value average, Value variance,
                        double epsilon) {
  Expr factor = scaleAndShift(1 / sqrt(x.with(variance) + epsilon), scale, {});
  return scaleAndShiftChannels(x, factor, scaleAndShift(-x.with(average), factor, shift));
}
