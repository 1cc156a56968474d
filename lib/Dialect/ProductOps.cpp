#include "quantc/Dialect/Ops.h"

using namespace mlir;
using namespace mlir::qc;

template <typename Op>
static Product viewAsProduct(Op op) {
  return {op, op.getLhs(), op.getRhs(), op.getLhsZeroPoint(), op.getRhsZeroPoint()};
}

std::optional<Product> Product::match(Operation *op) {
  if (auto dense = dyn_cast_if_present<DenseOp>(op))
    return viewAsProduct(dense);
  if (auto matmul = dyn_cast_if_present<BatchMatmulOp>(op))
    return viewAsProduct(matmul);
  return std::nullopt;
}

Value Product::rebuild(OpBuilder &builder, Value newLhs, Value newRhs, Type element,
                       Value newLhsZeroPoint, Value newRhsZeroPoint) const {
  if (isa<DenseOp>(op))
    return DenseOp::create(builder, op->getLoc(), newLhs, newRhs, element, newLhsZeroPoint,
                           newRhsZeroPoint);
  return BatchMatmulOp::create(builder, op->getLoc(), newLhs, newRhs, element, newLhsZeroPoint,
                               newRhsZeroPoint);
}

static Dims getResultDims(Value lhs, const Dim &columns) {
  Dims dims = getDims(lhs);
  dims.back() = columns;
  return dims;
}

void DenseOp::build(OpBuilder &builder, OperationState &state, Value lhs, Value rhs, Type element,
                    Value lhsZeroPoint, Value rhsZeroPoint) {
  build(builder, state, getTensorType(getResultDims(lhs, getDims(rhs).front()), element), lhs, rhs,
        lhsZeroPoint, rhsZeroPoint);
}

void BatchMatmulOp::build(OpBuilder &builder, OperationState &state, Value lhs, Value rhs,
                          Type element, Value lhsZeroPoint, Value rhsZeroPoint) {
  build(builder, state, getTensorType(getResultDims(lhs, getDims(rhs).back()), element), lhs, rhs,
        lhsZeroPoint, rhsZeroPoint);
}

static LogicalResult verifyZeroPoint(Operation *op, Value zeroPoint, Value operand,
                                     ArrayRef<Dim> allowed) {
  if (getElementTypeOrSelf(zeroPoint) != getElementTypeOrSelf(operand)) // C3
    return op->emitOpError() << "expects a zero point of type " << getElementTypeOrSelf(operand);
  if (!broadcastsTo(getDims(zeroPoint), allowed)) // C4
    return op->emitOpError() << "expects a zero point that broadcasts to " << formatDims(allowed)
                             << ", got " << formatDims(getDims(zeroPoint));
  return success();
}

static LogicalResult verifyProduct(const Product &product, bool ranksFit) {
  Operation *op = product.op;
  Dims lhs = getDims(product.lhs), rhs = getDims(product.rhs);
  if (!ranksFit || lhs.back() != rhs[product.getRhsDepthAxis()]) // C1
    return op->emitOpError() << "cannot multiply " << formatDims(lhs) << " by " << formatDims(rhs);
  Dim columns = rhs[product.getRhsColumnAxis()];
  if (failed(verifyResultDims(op, getResultDims(product.lhs, columns))))
    return failure();
  for (Value operand : {product.lhs, product.rhs})
    if (getElementTypeOrSelf(operand).isInteger() != product.isInteger()) // C2
      return op->emitOpError("expects operands and a result that are all float or all integer");

  if (op->getNumOperands() == 2)
    return success();
  if (op->getNumOperands() != 4) // C3
    return op->emitOpError("expects both zero points or none");
  Dims perColumn = {columns};
  if (isa<BatchMatmulOp>(op)) {
    perColumn = rhs;
    perColumn[product.getRhsDepthAxis()] = 1;
  }
  if (failed(verifyZeroPoint(op, product.lhsZeroPoint, product.lhs, getResultDims(product.lhs, 1))))
    return failure();
  return verifyZeroPoint(op, product.rhsZeroPoint, product.rhs, perColumn);
}

LogicalResult DenseOp::verify() {
  return verifyProduct(viewAsProduct(*this), getRank(getLhs()) >= 1 && getRank(getRhs()) == 2);
}

LogicalResult BatchMatmulOp::verify() {
  Dims lhs = getDims(getLhs()), rhs = getDims(getRhs());
  bool batchesMatch = lhs.size() >= 2 && rhs.size() >= 2 &&
                      ArrayRef(lhs).drop_back(2) == ArrayRef(rhs).drop_back(2);
  return verifyProduct(viewAsProduct(*this), batchesMatch);
}
