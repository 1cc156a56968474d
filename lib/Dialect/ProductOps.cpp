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
  if (auto conv = dyn_cast_if_present<ConvOp>(op))
    return viewAsProduct(conv);
  return std::nullopt;
}

Dim Product::getDepth() const {
  return isa<ConvOp>(op) ? product(ArrayRef<Dim>(getDims(rhs)).drop_front()) : getDims(lhs).back();
}

Value Product::rebuild(OpBuilder &builder, Value newLhs, Value newRhs, Type element,
                       Value newLhsZeroPoint, Value newRhsZeroPoint) const {
  if (auto conv = dyn_cast<ConvOp>(op))
    return ConvOp::create(builder, op->getLoc(), newLhs, newRhs, conv.getWindows(), element,
                          newLhsZeroPoint, newRhsZeroPoint);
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

static Dims getConvDims(Value lhs, Value rhs, ArrayRef<Window> windows) {
  Dims dims = getResultDims(lhs, getDims(rhs).front());
  for (auto [size, window] : llvm::zip(llvm::drop_begin(dims), windows))
    size = window.countIn(size);
  return dims;
}

void ConvOp::build(OpBuilder &builder, OperationState &state, Value lhs, Value rhs,
                   ArrayRef<Window> windows, Type element, Value lhsZeroPoint, Value rhsZeroPoint) {
  build(builder, state, getTensorType(getConvDims(lhs, rhs, windows), element), lhs, rhs,
        lhsZeroPoint, rhsZeroPoint,
        llvm::map_to_vector(windows, [](const Window &each) { return each.step; }),
        llvm::map_to_vector(windows, [](const Window &each) { return each.dilation; }));
}

SmallVector<Window> ConvOp::getWindows() {
  SmallVector<Window> windows;
  for (auto [size, step, dilation] :
       llvm::zip(getRhs().getType().getShape().drop_front(), getSteps(), getDilations()))
    windows.push_back({size, step, dilation});
  return windows;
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

static LogicalResult verifyProduct(const Product &product, bool shapesFit) {
  Operation *op = product.op;
  auto conv = dyn_cast<ConvOp>(op);
  Dims lhs = getDims(product.lhs), rhs = getDims(product.rhs);
  if (!shapesFit || (!conv && lhs.back() != rhs[product.getRhsDepthAxis()])) // C1
    return op->emitOpError() << "cannot multiply " << formatDims(lhs) << " by " << formatDims(rhs);
  Dim columns = rhs[product.getRhsColumnAxis()];
  if (failed(verifyResultDims(op, conv ? getConvDims(product.lhs, product.rhs, conv.getWindows())
                                       : getResultDims(product.lhs, columns))))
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
  if (failed(verifyZeroPoint(op, product.lhsZeroPoint, product.lhs,
                             conv ? Dims() : getResultDims(product.lhs, 1))))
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

LogicalResult ConvOp::verify() {
  RankedTensorType lhs = getLhs().getType(), rhs = getRhs().getType();
  if (!rhs.hasStaticShape() || rhs.getRank() != llvm::size(getSteps()) + 2 ||
      getSteps().size() != getDilations().size() ||
      !llvm::all_of(getWindows(), std::mem_fn(&Window::isValid))) // C5
    return emitOpError("expects weights of constant shape, and a positive size, step and dilation "
                       "for each inner axis");
  bool groupsFit =
      lhs.getRank() == rhs.getRank() && lhs.getShape().back() > 0 && rhs.getShape().back() > 0 &&
      lhs.getShape().back() % rhs.getShape().back() == 0 && rhs.getDimSize(0) % getGroups() == 0;
  return verifyProduct(viewAsProduct(*this), groupsFit);
}
