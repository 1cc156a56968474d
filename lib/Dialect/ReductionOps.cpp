#include "quantc/Dialect/Ops.h"

using namespace mlir;
using namespace mlir::qc;

static Dims getSumDims(Value input, int64_t axis) {
  Dims dims = getDims(input);
  dims[axis] = 1;
  return dims;
}

void SumOp::build(OpBuilder &builder, OperationState &state, Value input, int64_t axis) {
  build(builder, state, getTensorType(getSumDims(input, axis), getElementTypeOrSelf(input)), input,
        axis);
}

LogicalResult SumOp::verify() {
  if (failed(verifyAxis(*this, getAxis(), getRank(getInput())))) // C1
    return failure();
  return verifyResultDims(*this, getSumDims(getInput(), getAxis())); // C2
}

LogicalResult ValueRangeOp::verify() { return verifyResultDims(*this, Dim(2)); } // C1
