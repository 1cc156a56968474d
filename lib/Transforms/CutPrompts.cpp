#include "quantc/Analysis/Causality.h"
#include "quantc/Dialect/Generation.h"
#include "quantc/Transforms/Passes.h"

namespace mlir::qc {
#define GEN_PASS_DEF_CUTPROMPTSPASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// Whether a run that has earlier tokens may take a region that makes `next` without the state.
/// verifyGenerator takes any such region for that of the first run.
static bool mayDropEarlier(Value next, Value state, PositionFormulas &formulas) {
  auto branch = next.getDefiningOp<IfOp>();
  if (!branch)
    return false;
  PositionFormulas::Run later = {Dim::symbol("earlier") + 1, Dim::symbol("further") + 1};
  std::optional<double> truth = formulas.evaluate(branch.getCondition(), {}, later).constant;
  return llvm::any_of(branch->getRegions(), [&](Region &region) {
    if (truth && (*truth != 0) != (&region == &branch.getThenRegion()))
      return false;
    auto isInside = [&](Operation *user) { return region.isAncestor(user->getParentRegion()); };
    Value yielded = region.front().back().getOperand(cast<OpResult>(next).getResultNumber());
    return llvm::none_of(state.getUsers(), isInside) || mayDropEarlier(yielded, state, formulas);
  });
}

namespace {

struct CutPrompts final : qc::impl::CutPromptsPassBase<CutPrompts> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    auto context = function->getAttrOfType<IntegerAttr>(kContextAttr);
    auto pieces = function->getAttrOfType<DenseI64ArrayAttr>(kPiecesAttr);
    if (!context)
      return;
    if (failed(verifyGenerator(function)))
      return signalPassFailure();
    PositionFormulas formulas(function);
    for (const GeneratorState &state : getGeneratorStates(function)) {
      if (mayDropEarlier(function.front().back().getOperand(state.result), state.argument,
                         formulas)) {
        emitError(function.getLoc())
            << "a branch gives output '" << getOutputName(function, state.result)
            << "' without the earlier positions, so it cannot grow in place";
        return signalPassFailure();
      }
    }

    Builder builder(&getContext());
    function->removeAttr(kCausalAttr);
    function->removeAttr(kSwitchesAttr);
    // A model that takes one token at a time has only one way to run.
    if (pieces[0] == 1)
      return function->setAttr(kCausalAttr, builder.getUnitAttr());

    bool hasFirstRun = pieces[1] == 1;
    std::set<int64_t> switches;
    function.walk([&](Operation *op) {
      // The choice between the first run and a later one is no switch.
      if (!isa<CompareOp, SizesOp, CastOp>(op) || (hasFirstRun && op->getParentOp() == function))
        return;
      if (auto found = formulas.findSwitches(op->getResult(0), hasFirstRun))
        switches.merge(*found);
    });
    if (!switches.empty())
      function->setAttr(kSwitchesAttr, builder.getDenseI64ArrayAttr(llvm::to_vector(switches)));

    if (hasFirstRun)
      return;
    if (isCausal(function, formulas))
      return function->setAttr(kCausalAttr, builder.getUnitAttr());
    int64_t whole = context.getValue().getSExtValue();
    function->setAttr(kPiecesAttr, builder.getDenseI64ArrayAttr({whole, whole}));
  }
};

} // namespace
