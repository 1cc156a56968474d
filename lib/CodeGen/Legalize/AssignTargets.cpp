#include "quantc/CodeGen/Legalize/Passes.h"
#include "quantc/Target/Target.h"

namespace mlir::qc {
#define GEN_PASS_DEF_ASSIGNTARGETSPASS
#include "quantc/CodeGen/Legalize/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

namespace {

struct AssignTargets final : qc::impl::AssignTargetsPassBase<AssignTargets> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp model = getModelFunction(getOperation());
    if (!model)
      return signalPassFailure();
    SmallVector<std::string> spellings(targets.begin(), targets.end());
    if (spellings.empty())
      spellings.push_back(findNativeTarget() ? findNativeTarget()->getSpelling() : "native");
    OpBuilder builder(model);
    for (const std::string &spelling : spellings) {
      auto copy = cast<func::FuncOp>(builder.clone(*model));
      copy.setName((model.getName() + "." + spelling).str());
      copy->setAttr(kTargetAttr, builder.getStringAttr(spelling));
      if (!getTargetOf(copy))
        return signalPassFailure();
    }
    model.erase();
  }
};

} // namespace
