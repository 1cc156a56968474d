#include "quantc/Dialect/Ops.h"

using namespace mlir;
using namespace mlir::qc;

LogicalResult qc::verifyReduction(Operation *op) {
  Value input = op->getOperand(0);
  if (failed(verifyAxis(op, getAxis(op), getRank(input)))) // C1
    return failure();
  return verifyResultDims(op, getDims(withSize(input, getAxis(op), 1))); // C2
}

Combiner qc::getCombiner(Operation *op) {
  if (isa<ReduceMinOp, ReduceMaxOp>(op))
    return isa<ReduceMinOp>(op) ? Combiner::Min : Combiner::Max;
  return isa<ReduceMulOp>(op) ? Combiner::Mul : Combiner::Add;
}

bool qc::isSaturating(Operation *op) {
  auto sum = dyn_cast<SumOp>(op);
  auto product = dyn_cast<ReduceMulOp>(op);
  return ((sum && sum.getSaturating()) || (product && product.getSaturating())) &&
         getElementTypeOrSelf(op->getResult(0)).isSignlessInteger();
}

DenseElementsAttr qc::getNeutralValue(Combiner combiner, Type element) {
  auto type = RankedTensorType::get({}, element);
  bool isArithmetic = combiner == Combiner::Add || combiner == Combiner::Mul;
  int unit = combiner == Combiner::Mul ? 1 : 0;
  if (isReal(element)) {
    double extreme = combiner == Combiner::Min ? HUGE_VAL : -HUGE_VAL;
    return DenseElementsAttr::get(
        type, Attribute(FloatAttr::get(element, isArithmetic ? unit : extreme)));
  }
  unsigned width = element.getIntOrFloatBitWidth();
  auto extreme = combiner == Combiner::Min ? APSInt::getMaxValue : APSInt::getMinValue;
  APInt value = isArithmetic ? APInt(width, unit) : APInt(extreme(width, isUnsigned(element)));
  return DenseElementsAttr::get(type, value);
}

LogicalResult RunningSumOp::verify() { return verifyAxis(*this, getAxis(), getRank(*this)); } // C1

LogicalResult TopKOp::verify() { // C1
  if (getRank(getInput()) == 0 || getRank(*this) == 0)
    return emitOpError("expects an input and a result that have an axis");
  Type expected = withSize(getInput(), getRank(getInput()) - 1, getDims(getType()).back());
  return verifyResultDims(*this, getDims(expected));
}

void TopKOp::listRequirements(RequireFn require) {
  Dim length = getDims(getInput()).back(), count = getDims(getType()).back();
  require(length - count,
          [&] { return "cannot take " + count.str() + " of " + length.str() + " elements"; });
}

LogicalResult FindOp::verify() { // C1
  return getRank(getInput()) == 1 && getRank(*this) == 1
             ? success()
             : emitOpError("expects an input and a result of rank 1");
}

LogicalResult SuppressOp::verify() {
  if (getRank(getTop()) != 1) // C1
    return emitOpError("expects edges of rank 1");
  if (getRank(getMaxOverlap()) != 0) // C2
    return emitOpError("expects a largest overlap of rank 0");
  return verifyResultDims(*this, getDims(getTop())); // C1
}

LogicalResult ValueRangeOp::verify() { return verifyResultDims(*this, Dim(2)); } // C1
