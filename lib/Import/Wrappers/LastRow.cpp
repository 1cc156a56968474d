#include "LastRow.h"

using namespace mlir;
using namespace mlir::qc;

/// The axis of a reshape's input that stays the same as one of its result.
static std::optional<int64_t> findSourceAxis(ReshapeOp op, int64_t axis) {
  Dims from = getDims(op.getInput()), to = getDims(op);
  for (int64_t source : llvm::seq(llvm::size(from)))
    if (from[source] == to[axis] &&
        product(ArrayRef(from).drop_front(source)) == product(ArrayRef(to).drop_front(axis)))
      return source;
  return std::nullopt;
}

/// An op that several paths reach is repeated for each, so `depth` is kept small.
static Value takeLast(Composer &c, Value value, int64_t axis, int depth) {
  Dim size = getDims(value)[axis];
  if (size == 1)
    return value;
  auto slice = [&](Value x) { return c.create<SliceOp>(x, axis, size - 1, Dim(1)); };
  Operation *op = value.getDefiningOp();
  if (!op || op->getNumOperands() == 0 || depth == 0)
    return slice(value);

  SmallVector<Value> operands(op->getOperands());
  auto reshape = dyn_cast<ReshapeOp>(op);
  auto dense = dyn_cast<DenseOp>(op);
  bool hasRows = isa<BlockDenseOp>(op) ||
                 (dense && (!dense.getLhsZeroPoint() || getRank(dense.getLhsZeroPoint()) == 0));
  if (hasRows && axis < getRank(value) - 1) {
    operands.front() = slice(operands.front());
  } else if (std::optional<int64_t> source =
                 reshape ? findSourceAxis(reshape, axis) : std::nullopt) {
    operands.front() = takeLast(c, operands.front(), *source, depth - 1);
  } else if (op->hasTrait<Pointwise>()) {
    for (auto [operand, use] : llvm::zip_equal(operands, op->getOpOperands()))
      if (int64_t own = axis - getFirstResultAxis(use); own >= 0 && own < getRank(operand))
        operand = takeLast(c, operand, own, depth - 1);
  } else {
    return slice(value);
  }
  Operation *clone = c.getBuilder().clone(*op);
  clone->setOperands(operands);
  clone->getResult(0).setType(withSize(value, axis, 1));
  return clone->getResult(0);
}

Value qc::takeLastRow(Composer &c, Value value, int64_t axis) {
  constexpr int kMaxDepth = 10;
  return takeLast(c, value, axis, kMaxDepth);
}
