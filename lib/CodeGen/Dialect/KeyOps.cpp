#include "quantc/CodeGen/Dialect/Ops.h"

using namespace mlir;
using namespace mlir::qc;

plan::FindKeysOp plan::getKeyFinder(Operation *op) {
  auto chain = isa<ChainOp>(op) ? cast<ChainOp>(op) : op->getParentOfType<ChainOp>();
  if (!chain)
    return nullptr;
  for (NestOp stage : chain.getOps<NestOp>())
    if (auto finder = dyn_cast_if_present<FindKeysOp>(stage.getAnchor().getOperation()))
      return finder;
  return nullptr;
}

Dim plan::withAllKeys(Operation *op, const Dim &size) {
  FindKeysOp finder = getKeyFinder(op);
  return finder ? size.substitute(getAtom(getKeyCount()), finder.getParentOp().getDims().back())
                : size;
}

LogicalResult plan::FindKeysOp::verify() {
  if (getKeyFinder(*this) != *this) // C1
    return emitOpError("expects a chain in which no other stage finds keys");
  if (getAlignment() % 16 != 0) // C2
    return emitOpError("expects an alignment that is a multiple of 16");
  return success();
}

LogicalResult plan::CheckZeroOp::verify() {
  if (!getKeyFinder(*this) || getParentOp()->getNextNode()) // C1
    return emitOpError("expects the last stage of a chain that finds keys");
  if (!getParentOp().getOps<LookUpOp>().empty()) // C2
    return emitOpError("expects a nest that cannot fail");
  return success();
}
