#include "quantc/CodeGen/Dialect/Ops.h"

using namespace mlir;
using namespace mlir::qc;

plan::FindKeysOp plan::getKeyFinder(Operation *op) {
  auto chain = isa<ChainOp>(op) ? cast<ChainOp>(op) : op->getParentOfType<ChainOp>();
  if (!chain || chain.getOps<NestOp>().empty())
    return nullptr;
  NestOp first = *chain.getOps<NestOp>().begin();
  return dyn_cast_if_present<FindKeysOp>(first.getAnchor().getOperation());
}

Dim plan::withAllKeys(Operation *op, const Dim &size) {
  FindKeysOp finder = getKeyFinder(op);
  return finder ? size.substitute(getAtom(getKeyCount()), finder.getParentOp().getDims().back())
                : size;
}

LogicalResult plan::FindKeysOp::verify() {
  if (getKeyFinder(*this) != *this) // C1
    return emitOpError("expects the first stage of a chain");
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
