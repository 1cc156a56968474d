#include "Stages.h"
#include "quantc/Transforms/Passes.h"

namespace mlir::qc {
#define GEN_PASS_DEF_UPGRADEGENERATORPASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// In format 2, each past is an argument with this attribute, which is the position of its present
/// among the results.
static constexpr StringLiteral kFormat2StateAttr = "qc.state";

/// Checks what formStates relies on: the two lists of tokens, the context, and that the pasts are
/// the last arguments, in the order of their presents.
static bool hasFormat2Signature(func::FuncOp function) {
  unsigned results = function.getNumResults(), arguments = function.getNumArguments();
  auto context = function->getAttrOfType<IntegerAttr>(kContextAttr);
  auto isTensor = [](Type type) { return namesDynamicSizes(type); };
  if (results == 0 || arguments < kFirstEncoderInput + results - 1 || !context ||
      context.getValue().getLimitedValue() - 1 >= INT32_MAX || !function.getBody().hasOneBlock() ||
      !llvm::all_of(function.getArgumentTypes(), isTensor) ||
      !llvm::all_of(function.getResultTypes(), isTensor))
    return false;
  for (unsigned input : {kNewTokensInput, kEarlierTokensInput})
    if (Dims dims = getDims(function.getArgument(input)); dims.size() != 1 || !dims[0].getSymbol())
      return false;
  return llvm::all_of(llvm::seq(1U, results), [&](unsigned result) {
    auto marked =
        function.getArgAttrOfType<IntegerAttr>(arguments - results + result, kFormat2StateAttr);
    return marked && marked.getValue() == result;
  });
}

namespace {

struct UpgradeGenerator final : qc::impl::UpgradeGeneratorPassBase<UpgradeGenerator> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (llvm::none_of(llvm::seq(function.getNumArguments()), [&](unsigned input) {
          return function.getArgAttr(input, kFormat2StateAttr);
        }))
      return;
    if (!hasFormat2Signature(function)) {
      emitError(function.getLoc(),
                "a generator of format 2 has a positive context, takes two lists "
                "of tokens, and ends its arguments and results with its states");
      return signalPassFailure();
    }
    if (failed(generator::formStates(function)))
      signalPassFailure();
  }
};

} // namespace
