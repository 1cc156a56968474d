#include "quantc/Dialect/Ops.h"

using namespace mlir;
using namespace mlir::qc;

LogicalResult qc::verifyBroadcasts(Operation *op) {
  Dims dims = getDims(getBroadcastType(op->getOperands(), getElementTypeOrSelf(op->getResult(0))));
  for (Value operand : op->getOperands())
    if (!broadcastsTo(getDims(operand), dims)) // C1
      return op->emitOpError() << "cannot broadcast " << formatDims(getDims(operand)) << " to "
                               << formatDims(dims);
  return verifyResultDims(op, dims);
}

int64_t qc::getFirstResultAxis(OpOperand &operand) {
  Operation *op = operand.getOwner();
  int64_t rank = getRank(operand.get());
  if (isa<QuantizeOp, DequantizeOp, RequantizeOp, BiasAddOp>(op) &&
      operand.getOperandNumber() > 0 && rank == 1)
    return getAxis(op);
  return getRank(op->getResult(0)) - rank;
}

OpFoldResult CastOp::fold(FoldAdaptor) {
  if (getInput().getType() == getType())
    return getInput();
  // Widening an integer, or changing its signedness, loses no bits.
  auto source = getInput().getDefiningOp<CastOp>();
  if (source && source.getInput().getType() == getType() &&
      getType().getElementType().isInteger() && source.getType().getElementType().isInteger() &&
      source.getType().getElementTypeBitWidth() >= getType().getElementTypeBitWidth())
    return source.getInput();
  return {};
}
