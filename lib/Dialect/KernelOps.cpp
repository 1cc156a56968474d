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

LogicalResult RoundRowsOp::verify() {
  int64_t rank = getRank(getInput());
  if (rank == 0 || getDims(getCodes()) != getDims(getInput()) ||
      getScales().getType() != withSize(getInput(), rank - 1, 1)) // C1
    return emitOpError("expects a code for each element, and a scale for each row");
  auto limits = {getMaxL1(), getMaxL2(), getMaxPeak()};
  if (std::min(limits) < 0 ||
      llvm::none_of(limits, [](int64_t limit) { return limit > 0 && limit <= INT16_MAX; })) // C2
    return emitOpError("expects no negative limit, and one that keeps the codes within 16 bits");
  return success();
}
