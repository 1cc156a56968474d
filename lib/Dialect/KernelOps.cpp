#include "quantc/Dialect/Ops.h"

using namespace mlir;
using namespace mlir::qc;

LogicalResult KernelOp::verifyRegions() { // C1
  auto isOwn = [&](Value value) { return value.getParentBlock() == getBody(); };
  if (!isa<YieldOp>(getBody()->back()) || getYielded().getTypes() != getResultTypes() ||
      !llvm::all_of(getYielded(), isOwn))
    return emitOpError("expects its body to yield one value of its own for each result");
  return success();
}

LogicalResult MapBytesOp::verify() { // C2
  if (getDims(getInput()) != getDims(getType()))
    return emitOpError("expects a result of its input's shape");
  return success();
}
