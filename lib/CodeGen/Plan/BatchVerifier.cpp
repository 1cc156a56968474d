#include "BatchVerifier.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::qc;

static bool mentionsAny(Operation *op, const llvm::StringSet<> &symbols) {
  bool found = false;
  auto visit = [&](DimAttr size) { found |= !findSymbols(size.getValue(), symbols).empty(); };
  op->walk([&](Operation *inner) {
    inner->getAttrDictionary().walk(visit);
    for (Type type : inner->getResultTypes())
      type.walk(visit);
  });
  return found;
}

LogicalResult codegen::verifyBatch(func::FuncOp function, ArrayRef<RaggedLoopOp> loops) {
  llvm::StringSet<> ownSizes(llvm::from_range, llvm::make_first_range(getSymbolSources(function)));
  ownSizes.insert_range(llvm::make_first_range(getBroadcastSymbols(function)));
  SetVector<Operation *> needed(loops.begin(), loops.end());
  needed.insert(loops.front()->getBlock()->getTerminator());
  for (size_t next = 0; next < needed.size(); ++next) {
    Operation *op = needed[next];
    SetVector<Value> inputs(llvm::from_range, op->getOperands());
    getUsedValuesDefinedAbove(op->getRegions(), inputs);
    bool readsRun = false;
    for (Value input : inputs) {
      if (Operation *source = input.getDefiningOp(); source && !isa<StateOp>(source))
        needed.insert(source);
      else
        readsRun = true;
    }
    if (!isa<RaggedLoopOp>(op) && (readsRun || mentionsAny(op, ownSizes)))
      return op->emitOpError("depends on a run, and so must lie in a batch loop");
  }
  return success();
}
