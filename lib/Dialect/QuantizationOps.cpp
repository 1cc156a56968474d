#include "quantc/Dialect/Ops.h"

using namespace mlir;
using namespace mlir::qc;

template <typename Op>
static LogicalResult verifyScaling(Op op, Value integers) {
  if (failed(verifyResultDims(op, getDims(op.getInput())))) // C1
    return failure();
  if (getElementTypeOrSelf(op.getZeroPoint()) != getElementTypeOrSelf(integers)) // C2
    return op.emitOpError() << "expects a zero point of type " << getElementTypeOrSelf(integers);

  Dims perAxis;
  if (std::optional<int64_t> axis = op.getAxis()) {
    if (failed(verifyAxis(op, *axis, getRank(integers))))
      return failure();
    perAxis.push_back(getDims(integers)[*axis]);
  }
  for (Value parameter : {Value(op.getScale()), Value(op.getZeroPoint())})
    if (getRank(parameter) != 0 && getDims(parameter) != perAxis) // C3
      return op.emitOpError() << "expects a scale and zero point of shape " << formatDims(perAxis)
                              << ", got " << formatDims(getDims(parameter));
  return success();
}

void QuantizeOp::build(OpBuilder &builder, OperationState &state, Value input, Value scale,
                       Value zeroPoint, std::optional<int64_t> axis, bool reciprocal) {
  build(builder, state, getTensorType(getDims(input), getElementTypeOrSelf(zeroPoint)), input,
        scale, zeroPoint, qc::getAxisAttr(builder.getContext(), axis), reciprocal);
}

LogicalResult QuantizeOp::verify() { return verifyScaling(*this, getResult()); }

void DequantizeOp::build(OpBuilder &builder, OperationState &state, Value input, Value scale,
                         Value zeroPoint, std::optional<int64_t> axis) {
  build(builder, state, getTensorType(getDims(input), builder.getF32Type()), input, scale,
        zeroPoint, qc::getAxisAttr(builder.getContext(), axis));
}

LogicalResult DequantizeOp::verify() { return verifyScaling(*this, getInput()); }

void RequantizeOp::build(OpBuilder &builder, OperationState &state, Value input, Value scale,
                         Value zeroPoint, std::optional<int64_t> axis) {
  Type element = zeroPoint ? getElementTypeOrSelf(zeroPoint) : builder.getF32Type();
  build(builder, state, getTensorType(getDims(input), element), input, scale, zeroPoint,
        qc::getAxisAttr(builder.getContext(), axis));
}

LogicalResult RequantizeOp::verify() {
  if (failed(verifyResultDims(*this, getDims(getInput())))) // C1
    return failure();
  Type element = getType().getElementType();
  if (getZeroPoint() ? getZeroPoint().getType() != RankedTensorType::get({}, element)
                     : !element.isF32()) // C2
    return emitOpError("expects one zero point of an integer result's type, and none otherwise");
  if (getRank(getScale()) > 1) // C3
    return emitOpError() << "expects a scale of rank 0 or 1, got rank " << getRank(getScale());
  std::optional<int64_t> axis = getAxis();
  return axis ? verifyAxis(*this, *axis, getType().getRank()) : success(); // C4
}

LogicalResult BiasAddOp::verify() {
  if (getRank(getBias()) != 1) // C2
    return emitOpError() << "expects a bias of rank 1, got rank " << getRank(getBias());
  std::optional<int64_t> axis = getAxis();
  return axis ? verifyAxis(*this, *axis, getType().getRank()) : success(); // C1
}

std::pair<Value, Value> qc::createRangeEnds(OpBuilder &builder, Location loc, Value input) {
  Value range = ValueRangeOp::create(builder, loc, input);
  auto takeEnd = [&](int64_t index) -> Value {
    Value end = SliceOp::create(builder, loc, range, 0, Dim(index), Dim(1));
    return ReshapeOp::create(builder, loc, end, Dims());
  };
  return {takeEnd(0), takeEnd(1)};
}

std::pair<Value, Value> qc::chooseByteParameters(OpBuilder &builder, Location loc, Value input) {
  auto real = [&](double value) { return createScalar(builder, loc, builder.getF32Type(), value); };
  auto [low, high] = createRangeEnds(builder, loc, input);
  Value span = SubOp::create(builder, loc, high, low);
  Value step = DivOp::create(builder, loc, span, real(255));
  // A tensor of zeros gets scale 1, as in ONNX Runtime, where the formula would divide by zero.
  Value isEmpty = CompareOp::create(builder, loc, Predicate::Equal, step, real(0));
  Value scale = SelectOp::create(builder, loc, isEmpty, real(1), step);
  Value zero = createScalar(builder, loc, builder.getIntegerType(8, /*isSigned=*/false), 0);
  return {scale, QuantizeOp::create(builder, loc, NegOp::create(builder, loc, low), scale, zero)};
}
