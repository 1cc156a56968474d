#include "Origins.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

/// Narrow integers are pixels or samples of sound.
static Origin getInputOrigin(Type element) {
  return element.isF32() || element.isInteger(8) || element.isInteger(16) ? Origin::Signal
                                                                          : Origin::Control;
}

DenseMap<Value, Origin> quantizer::findOrigins(func::FuncOp function) {
  DenseMap<Value, Origin> origins;
  for (Value input : function.getArguments())
    origins[input] = getInputOrigin(getElementTypeOrSelf(input));
  for (Operation &op : function.front()) {
    Origin origin = isa<IotaOp, SizesOp>(op) ? Origin::Control : Origin::Constant;
    for (Value operand : op.getOperands())
      origin = std::max(origin, origins.at(operand));
    auto gather = dyn_cast<GatherOp>(op);
    bool looksUpRows = gather && origins.at(gather.getInput()) == Origin::Constant &&
                       gather.getAxis() < getRank(gather.getInput()) - 1;
    if (origin == Origin::Control && (looksUpRows || isa<ProductOpInterface>(op)))
      origin = Origin::Signal;
    for (Value result : op.getResults())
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
