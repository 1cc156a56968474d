#include "quantc/Analysis/ValueKinds.h"

#include "quantc/Dialect/Generation.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace mlir::qc;

/// Inputs of 8 or 16 bits are pixels or audio, and wider integers are indices.
static ValueKind getInputKind(Type element) {
  return isa<FloatType>(element) || element.isInteger(8) || element.isInteger(16)
             ? ValueKind::Data
             : ValueKind::MaskOrIndex;
}

/// Whether the op reads the packed codes of a table; see BlockWeights::createLookup.
static bool unpacksWeights(Operation *op, const DenseMap<Value, ValueKind> &kinds) {
  auto gather = dyn_cast<GatherOp>(op);
  return gather && kinds.at(gather.getInput()) == ValueKind::Constant &&
         getElementTypeOrSelf(gather.getInput()).isUnsignedInteger(8);
}

DenseMap<Value, ValueKind> qc::classifyValues(func::FuncOp function) {
  DenseMap<Value, ValueKind> kinds;
  for (Operation *op : collectOps<Operation *>(function)) {
    // What enters or leaves a region is known only by its type, as an input is.
    for (Region &region : op->getRegions())
      for (Value value :
           llvm::concat<Value>(ValueRange(region.getArguments()), ValueRange(op->getResults())))
        kinds[value] = getInputKind(getElementTypeOrSelf(value));
    if (op->getNumRegions() > 0)
      continue;
    ValueKind kind =
        isa<IotaOp, SeedOp, SizesOp>(op) ? ValueKind::MaskOrIndex : ValueKind::Constant;
    // A state has no operands, but holds what an earlier run computed.
    if (auto state = dyn_cast<StateOp>(op))
      kind = getInputKind(getContents(state.getType()).getElementType());
    for (Value operand : op->getOperands())
      kind = std::max(kind, kinds.at(operand));
    auto gather = dyn_cast<GatherOp>(op);
    bool looksUpRows = gather && kinds.at(gather.getInput()) == ValueKind::Constant &&
                       gather.getAxis() < getRank(gather.getInput()) - 1;
    if (kind == ValueKind::MaskOrIndex &&
        (looksUpRows || isa<ProductOpInterface, IndexedDenseOp, BlockDenseOp>(op) ||
         unpacksWeights(op, kinds)))
      kind = ValueKind::Data;
    for (Value result : op->getResults())
      kinds[result] = kind;
  }
  return kinds;
}

std::vector<std::string> qc::findInputsOf(Value value) {
  auto function = value.getParentRegion()->getParentOfType<func::FuncOp>();
  llvm::SetVector<Value> sources;
  sources.insert(value);
  for (size_t next = 0; next < sources.size(); ++next)
    if (Operation *op = sources[next].getDefiningOp())
      sources.insert_range(op->getOperands());
  std::vector<std::string> names;
  for (BlockArgument input : function.getArguments())
    if (sources.contains(input))
      names.push_back(getInputName(function, input.getArgNumber()));
  return names;
}
