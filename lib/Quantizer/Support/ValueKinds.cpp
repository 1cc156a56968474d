#include "Origins.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

/// Narrow integers are pixels or samples of sound.
static Origin getInputOrigin(Type element) {
  return isa<FloatType>(element) || element.isInteger(8) || element.isInteger(16) ? Origin::Signal
                                                                                  : Origin::Control;
}

/// Whether the op reads the packed codes of a table; see BlockWeights::createLookup.
static bool unpacksWeights(Operation *op, const DenseMap<Value, Origin> &origins) {
  auto gather = dyn_cast<GatherOp>(op);
  return gather && origins.at(gather.getInput()) == Origin::Constant &&
         getElementTypeOrSelf(gather.getInput()).isUnsignedInteger(8);
}

DenseMap<Value, Origin> quantizer::findOrigins(func::FuncOp function) {
  DenseMap<Value, Origin> origins;
  for (Operation *op : collectOps<Operation *>(function)) {
    // What enters or leaves a region is known only by its type, as an input is.
    for (Region &region : op->getRegions())
      for (Value value :
           llvm::concat<Value>(ValueRange(region.getArguments()), ValueRange(op->getResults())))
        origins[value] = getInputOrigin(getElementTypeOrSelf(value));
    if (op->getNumRegions() > 0)
      continue;
    Origin origin = isa<IotaOp, SeedOp, SizesOp>(op) ? Origin::Control : Origin::Constant;
    for (Value operand : op->getOperands())
      origin = std::max(origin, origins.at(operand));
    auto gather = dyn_cast<GatherOp>(op);
    bool looksUpRows = gather && origins.at(gather.getInput()) == Origin::Constant &&
                       gather.getAxis() < getRank(gather.getInput()) - 1;
    if (origin == Origin::Control &&
        (looksUpRows || isa<ProductOpInterface, BlockDenseOp>(op) || unpacksWeights(op, origins)))
      origin = Origin::Signal;
    for (Value result : op->getResults())
      origins[result] = origin;
  }
  return origins;
}

std::vector<std::string> quantizer::findInputsOf(Value value) {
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
