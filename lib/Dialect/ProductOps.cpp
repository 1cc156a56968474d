#include "quantc/Dialect/Ops.h"
#include "quantc/Dialect/Winograd.h"

using namespace mlir;
using namespace mlir::qc;

template <typename Op>
static Op keepRounding(Op from, Op to) {
  if (to.getType().getElementType().isF32())
    to.setInt16(from.getInt16());
  return to;
}

int64_t DenseOp::getRhsDepthAxis() { return 1; }
int64_t DenseOp::getRhsColumnAxis() { return 0; }
Dim DenseOp::getDepth() { return getDims(getLhs()).back(); }

Value DenseOp::rebuild(OpBuilder &builder, Value lhs, Value rhs, Type element, Value lhsZeroPoint,
                       Value rhsZeroPoint) {
  return keepRounding(*this,
                      create(builder, getLoc(), lhs, rhs, element, lhsZeroPoint, rhsZeroPoint));
}

int64_t BatchMatmulOp::getRhsDepthAxis() { return getRank(getRhs()) - 2; }
int64_t BatchMatmulOp::getRhsColumnAxis() { return getRank(getRhs()) - 1; }
Dim BatchMatmulOp::getDepth() { return getDims(getLhs()).back(); }

Value BatchMatmulOp::rebuild(OpBuilder &builder, Value lhs, Value rhs, Type element,
                             Value lhsZeroPoint, Value rhsZeroPoint) {
  return keepRounding(*this,
                      create(builder, getLoc(), lhs, rhs, element, lhsZeroPoint, rhsZeroPoint));
}

int64_t ConvOp::getRhsDepthAxis() { return getRank(getRhs()) - 1; }
int64_t ConvOp::getRhsColumnAxis() { return 0; }
Dim ConvOp::getDepth() { return product(ArrayRef<Dim>(getDims(getRhs())).drop_front()); }

Value ConvOp::rebuild(OpBuilder &builder, Value lhs, Value rhs, Type element, Value lhsZeroPoint,
                      Value rhsZeroPoint) {
  ConvOp op =
      create(builder, getLoc(), lhs, rhs, getWindows(), element, lhsZeroPoint, rhsZeroPoint);
  op.setWinograd(getWinograd() && element.isF32());
  return keepRounding(*this, op);
}

static Dims getResultDims(Value lhs, const Dim &columns) {
  Dims dims = getDims(lhs);
  dims.back() = columns;
  return dims;
}

void DenseOp::build(OpBuilder &builder, OperationState &state, Value lhs, Value rhs, Type element,
                    Value lhsZeroPoint, Value rhsZeroPoint) {
  build(builder, state, getTensorType(getResultDims(lhs, getDims(rhs).front()), element), lhs, rhs,
        lhsZeroPoint, rhsZeroPoint, /*int16=*/nullptr);
}

void BatchMatmulOp::build(OpBuilder &builder, OperationState &state, Value lhs, Value rhs,
                          Type element, Value lhsZeroPoint, Value rhsZeroPoint) {
  build(builder, state, getTensorType(getResultDims(lhs, getDims(rhs).back()), element), lhs, rhs,
        lhsZeroPoint, rhsZeroPoint, /*int16=*/nullptr);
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
        lhsZeroPoint, rhsZeroPoint, /*int16=*/nullptr,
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

static LogicalResult verifyProduct(ProductOpInterface product, bool shapesFit) {
  Operation *op = product;
  auto conv = dyn_cast<ConvOp>(op);
  Dims lhs = getDims(product.getLhs()), rhs = getDims(product.getRhs());
  if (!shapesFit || (!conv && lhs.back() != rhs[product.getRhsDepthAxis()])) // C1
    return op->emitOpError() << "cannot multiply " << formatDims(lhs) << " by " << formatDims(rhs);
  Dim columns = rhs[product.getRhsColumnAxis()];
  if (failed(verifyResultDims(
          op, conv ? getConvDims(product.getLhs(), product.getRhs(), conv.getWindows())
                   : getResultDims(product.getLhs(), columns))))
    return failure();
  for (Value operand : {product.getLhs(), product.getRhs()})
    if (getElementTypeOrSelf(operand).isInteger() != product.isInteger()) // C2
      return op->emitOpError("expects operands and a result that are all float or all integer");
  if (product.getInt16() &&
      (product.isInteger() || (conv && product.getInt16() != Int16Scales::PerColumn))) // C5
    return op->emitOpError("can round only floats to int16, and in a convolution only per column");
  auto hasWidth = [](Value value, unsigned width) {
    return getElementTypeOrSelf(value).isInteger(width);
  };
  bool hasWords = hasWidth(product.getLhs(), 16);
  if (hasWords != hasWidth(product.getRhs(), 16) ||
      (hasWords && !hasWidth(product.getResult(), 32))) // C5
    return op->emitOpError("expects an i16 operand to come with another, and with an i32 result");

  if (op->getNumOperands() == 2)
    return success();
  if (op->getNumOperands() != 4) // C3
    return op->emitOpError("expects both zero points or none");
  Dims perColumn = {columns};
  if (isa<BatchMatmulOp>(op)) {
    perColumn = rhs;
    perColumn[product.getRhsDepthAxis()] = 1;
  }
  if (failed(verifyZeroPoint(op, product.getLhsZeroPoint(), product.getLhs(),
                             conv ? Dims() : getResultDims(product.getLhs(), 1))))
    return failure();
  return verifyZeroPoint(op, product.getRhsZeroPoint(), product.getRhs(), perColumn);
}

LogicalResult DenseOp::verify() {
  return verifyProduct(*this, getRank(getLhs()) >= 1 && getRank(getRhs()) == 2);
}

LogicalResult BatchMatmulOp::verify() {
  Dims lhs = getDims(getLhs()), rhs = getDims(getRhs());
  bool batchesMatch = lhs.size() >= 2 && rhs.size() >= 2 &&
                      ArrayRef(lhs).drop_back(2) == ArrayRef(rhs).drop_back(2);
  return verifyProduct(*this, batchesMatch);
}

LogicalResult ConvOp::verify() {
  RankedTensorType lhs = getLhs().getType(), rhs = getRhs().getType();
  if (!rhs.hasStaticShape() || rhs.getRank() != llvm::size(getSteps()) + 2 ||
      getSteps().size() != getDilations().size() ||
      !llvm::all_of(getWindows(), std::mem_fn(&Window::isValid))) // C6
    return emitOpError("expects weights of constant shape, and a positive size, step and dilation "
                       "for each inner axis");
  bool groupsFit =
      lhs.getRank() == rhs.getRank() && lhs.getShape().back() > 0 && rhs.getShape().back() > 0 &&
      lhs.getShape().back() % rhs.getShape().back() == 0 && rhs.getDimSize(0) % getGroups() == 0;
  if (failed(verifyProduct(*this, groupsFit)))
    return failure();
  if (getWinograd() && !fitsWinograd(*this)) // C7
    return emitOpError("can use Winograd's algorithm only for floats in one group, and a window of "
                       "3 x 3 with steps and dilations of 1");
  return success();
}

LogicalResult qc::verifyRowIndices(Operation *op, Value lhs, Value indices) {
  if (getRank(lhs) == 0 ||
      ArrayRef<Dim>(getDims(lhs)).drop_back() != ArrayRef<Dim>(getDims(indices)))
    return op->emitOpError("expects an index for each row");
  return success();
}

LogicalResult IndexedDenseOp::verify() {
  RankedTensorType stack = getRhs().getType();
  if (stack.getRank() != 3 || !stack.hasStaticShape() || stack.getDimSize(0) == 0) // C2
    return emitOpError("expects a stack of constant shape, with at least one matrix");
  if (failed(verifyRowIndices(*this, getLhs(), getIndices()))) // C1
    return failure();
  if (getDims(getLhs()).back() != stack.getDimSize(2)) // C1
    return emitOpError() << "cannot multiply " << formatDims(getDims(getLhs())) << " by "
                         << formatDims(getDims(stack));
  return verifyResultDims(*this, getResultDims(getLhs(), stack.getDimSize(1)));
}
