#include "quantc/Builder/Compositions.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;

static Value broadcastBatch(Composer &c, Value matrices, ArrayRef<Dim> batch) {
  Dims from = getDims(matrices), to(batch);
  to.append(from.end() - 2, from.end());
  c.requireBroadcast(from, to);
  return c.create<BroadcastOp>(matrices, to);
}

/// A matrix product from elementwise ops, for the element types that no product op takes.
static Value multiplyAndSum(Composer &c, Value lhs, Value rhs) {
  Expr rows(c, replaceAxes(c, lhs, getRank(lhs), getRank(lhs), Dim(1)));
  Expr terms = rows * rows.with(replaceAxes(c, rhs, getRank(rhs) - 2, getRank(rhs) - 2, Dim(1)));
  int64_t depth = getRank(terms) - 2;
  return dropAxes(c, reduce(terms, Combiner::Add, depth), depth);
}

static Value multiply(Composer &c, Value lhs, Value rhs, Type element, Value lhsZeroPoint,
                      Value rhsZeroPoint) {
  Dims left = getDims(lhs), right = getDims(rhs);
  if (!c.check(!left.empty() && !right.empty(),
               "cannot multiply " + formatDims(left) + " by " + formatDims(right)))
    return lhs;
  if (right.size() == 1) {
    Value column = c.reshape(rhs, {right[0], 1});
    return c.reshape(multiply(c, lhs, column, element, lhsZeroPoint, rhsZeroPoint),
                     ArrayRef(left).drop_back());
  }
  bool hasProduct = element.isF32() || lhsZeroPoint;
  c.requireEqual(left.back(), right[right.size() - 2]);
  auto fitZeroPoints = [&] {
    for (auto [zeroPoint, operand] : {std::pair(&lhsZeroPoint, lhs), std::pair(&rhsZeroPoint, rhs)})
      if (*zeroPoint && !product(getDims(*zeroPoint)).getConstant())
        *zeroPoint = c.broadcastOpenSizes(*zeroPoint, getDims(operand));
  };
  if (right.size() == 2 && hasProduct) {
    fitZeroPoints();
    return c.create<DenseOp>(lhs, swapAxes(c, rhs, 0, 1), element, lhsZeroPoint, rhsZeroPoint);
  }
  if (left.size() == 1) {
    Value row = multiply(c, c.reshape(lhs, {1, left[0]}), rhs, element, lhsZeroPoint, rhsZeroPoint);
    return dropAxes(c, row, getRank(row) - 2);
  }
  if (!hasProduct)
    return multiplyAndSum(c, lhs, rhs);
  Dims batch = c.join(ArrayRef(left).drop_back(2), ArrayRef(right).drop_back(2));
  lhs = broadcastBatch(c, lhs, batch);
  rhs = broadcastBatch(c, rhs, batch);
  fitZeroPoints();
  return c.create<BatchMatmulOp>(lhs, rhs, element, lhsZeroPoint, rhsZeroPoint);
}

Value compose::matmul(Composer &c, Value lhs, Value rhs) {
  return multiply(c, lhs, rhs, getElementTypeOrSelf(lhs), {}, {});
}

Value compose::matmulInteger(Composer &c, Value lhs, Value rhs, Value lhsZeroPoint,
                             Value rhsZeroPoint) {
  return multiply(c, lhs, rhs, c.getBuilder().getI32Type(), lhsZeroPoint, rhsZeroPoint);
}

Value compose::linear(Composer &c, Value x, Value weights, Value bias) {
  if (!c.checkRank(weights, 2, 2, "weights") || !c.checkRank(x, 1, kMaxRank, "an input"))
    return x;
  if (!getElementTypeOrSelf(x).isF32())
    return scaleAndShift({c, matmul(c, x, swapAxes(c, weights, 0, 1))}, {}, bias);
  c.requireEqual(getDims(x).back(), getDims(weights).back());
  return scaleAndShift({c, c.create<DenseOp>(x, weights, c.getF32Type())}, {}, bias);
}

Value compose::splitHeads(Composer &c, Value x, const Dim &heads) {
  return swapAxes(c, splitAxis(c, x, 2, heads), 1, 2);
}

Value compose::joinHeads(Composer &c, Value x) { return mergeAxes(c, swapAxes(c, x, 1, 2), 2, 4); }

Value compose::shareHeads(Composer &c, Value x, const Dim &heads) {
  int64_t axis = getRank(x) - 3;
  Dims dims = getDims(x);
  if (dims[axis] == heads)
    return x;
  dims.insert(dims.begin() + axis + 1, Dim::floorDiv(heads, dims[axis]));
  Value repeated = broadcast(c, replaceAxes(c, x, axis + 1, axis + 1, Dim(1)), dims);
  return replaceAxes(c, repeated, axis, axis + 2, heads);
}

Value compose::rotate(Composer &c, Value x, Value cosines, Value sines, bool isInterleaved) {
  Dim count = getDims(cosines).back();
  Expr cos(c, replaceAxes(c, cosines, 1, 1, Dim(1))), sin(c, replaceAxes(c, sines, 1, 1, Dim(1)));
  SmallVector<Value> parts = split(c, x, 3, {count * 2, getDims(x).back() - count * 2});
  // The two members of each pair get an axis of their own.
  int64_t pairAxis = isInterleaved ? 4 : 3;
  Value pairs = splitAxis(c, parts[0], 3, isInterleaved ? count : 2);
  SmallVector<Value> members = split(c, pairs, pairAxis, {1, 1});
  Expr real(c, dropAxes(c, members[0], pairAxis)), imaginary(c, dropAxes(c, members[1], pairAxis));
  members = {cos * real - sin * imaginary, sin * real + cos * imaginary};
  if (isInterleaved) {
    for (Value &member : members)
      member = replaceAxes(c, member, pairAxis, pairAxis, Dim(1));
    members = {mergeAxes(c, concat(c, members, pairAxis), 3, 5)};
  }
  if (getDims(parts[1]).back() != 0)
    members.push_back(parts[1]);
  return concat(c, members, 3);
}

Expr compose::attentionScores(Composer &c, Value queries, Value keys, std::optional<double> scale) {
  Expr scores(c, matmul(c, queries, swapAxes(c, keys, getRank(keys) - 2, getRank(keys) - 1)));
  if (scale)
    return scores * *scale;
  return scores *
         (1 / sqrt(scores.with(c.sizeScalar(getDims(keys).back())).cast(scores.getElement())));
}

Expr compose::keyOffsets(Composer &c, const Dim &queries, const Dim &keys) {
  Expr positions(c, c.iota(keys));
  return positions - positions.with(alongAxis(c, c.iota(queries), 0, 2));
}

Expr compose::applyMask(Expr scores, Expr mask) {
  return scores + (mask.getElement().isInteger(1) ? select(mask, scores.constant(0), -HUGE_VAL)
                                                  : mask.cast(scores.getElement()));
}

Expr compose::maskedSoftmax(Expr scores) {
  Expr weights = softmax(scores, getRank(scores) - 1, getRank(scores));
  return select(equal(scores, -HUGE_VAL), 0, weights);
}
