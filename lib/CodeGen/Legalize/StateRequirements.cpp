#include "quantc/CodeGen/Legalize/Passes.h"

namespace mlir::qc {
#define GEN_PASS_DEF_STATEREQUIREMENTSPASS
#include "quantc/CodeGen/Legalize/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

namespace {

struct StateRequirements final : qc::impl::StateRequirementsPassBase<StateRequirements> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (failed(verifyModel(function)))
      return signalPassFailure();
    Requirements requirements = collectRequirements(function);
    SmallVector<RequireOp> stated = collectOps<RequireOp>(function);
    auto builder = OpBuilder::atBlockBegin(&function.front());
    auto state = [&](ArrayRef<Requirement> list) {
      for (const Requirement &requirement : list)
        RequireOp::create(builder, NameLoc::get(builder.getStringAttr(requirement.node)),
                          DimAttr::get(&getContext(), requirement.margin), requirement.problem);
    };
    state(requirements.early);
    for (const auto &[op, list] : requirements.late) {
      builder.setInsertionPoint(op);
      state(list);
    }
    for (RequireOp op : stated)
      op.erase();
  }
};

} // namespace
