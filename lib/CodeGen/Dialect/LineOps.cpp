#include "quantc/CodeGen/Dialect/Ops.h"

using namespace mlir;
using namespace mlir::qc;

LogicalResult plan::LineChainOp::verifyRegions() {
  for (Operation &op : *getBody())
    if (!isa<NestOp, LineBufferOp, LineOfOp>(op)) // C1
      return op.emitOpError("cannot be part of a line chain");
  return success();
}

LogicalResult plan::LineOfOp::verify() {
  if (getStrides().getElements().size() != 2) // C1
    return emitOpError("expects a stride for the images and one for the lines");
  if (getBuffer().getParentBlock() == (*this)->getBlock()) // C2
    return emitOpError("expects a buffer from outside its chain");
  return success();
}
