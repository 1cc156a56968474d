#include "quantc/Analysis/Causality.h"
#include "quantc/Analysis/SlidingWindows.h"
#include "quantc/Dialect/Generation.h"
#include "quantc/Transforms/Passes.h"

namespace mlir::qc {
#define GEN_PASS_DEF_CUTPROMPTSPASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

namespace {

struct CutPrompts final : qc::impl::CutPromptsPassBase<CutPrompts> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    auto pieces = function->getAttrOfType<DenseI64ArrayAttr>(kPiecesAttr);
    if (!isGenerator(function))
      return;
    if (failed(verifyGenerator(function)))
      return signalPassFailure();
    restoreSlicedKeys(function);
    PositionFormulas formulas(function);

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
    int64_t whole = TokenCounts::of(function).context;
    function->setAttr(kPiecesAttr, builder.getDenseI64ArrayAttr({whole, whole}));
  }
};

} // namespace
