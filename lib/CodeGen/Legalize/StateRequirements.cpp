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
    std::vector<Requirement> requirements = collectRequirements(function);
    for (RequireOp stated : llvm::make_early_inc_range(function.getOps<RequireOp>()))
      stated.erase();
    auto builder = OpBuilder::atBlockBegin(&function.front());
    for (const Requirement &requirement : requirements)
      RequireOp::create(builder, NameLoc::get(builder.getStringAttr(requirement.node)),
                        DimAttr::get(&getContext(), requirement.margin), requirement.problem);
  }
};

} // namespace
