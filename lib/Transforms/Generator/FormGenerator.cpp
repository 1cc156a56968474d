#include "Stages.h"
#include "quantc/Transforms/Passes.h"
#include "quantc/Transforms/SeparateEmbedding.h"

namespace mlir::qc {
#define GEN_PASS_DEF_FORMGENERATORPASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::generator;

static FailureOr<Decoder> findFunctions(ModuleOp module) {
  auto functions = llvm::to_vector(module.getOps<func::FuncOp>());
  Decoder decoder = {module.lookupSymbol<func::FuncOp>(kEncoderFunction),
                     module.lookupSymbol<func::FuncOp>(kDecoderFunction),
                     module.lookupSymbol<func::FuncOp>(kDecoderWithPastFunction),
                     {},
                     kDefaultContext,
                     module.lookupSymbol<func::FuncOp>(kEmbeddingFunction)};
  if (functions.size() == 1)
    decoder = {nullptr, functions.front(), nullptr, {}, kDefaultContext};
  auto hasRole = [&](func::FuncOp function) {
    return llvm::is_contained({decoder.encoder, decoder.embedding, decoder.first, decoder.later},
                              function) &&
           function.getBody().hasOneBlock();
  };
  if (!decoder.first || !llvm::all_of(functions, hasRole))
    return emitError(module.getLoc())
           << "expected one function, or @" << kDecoderFunction << " with @" << kEncoderFunction
           << ", @" << kEmbeddingFunction << " or @" << kDecoderWithPastFunction
           << ", each of one block";
  if (!llvm::all_of(functions, [](func::FuncOp each) { return succeeded(verifyModel(each)); }))
    return failure();
  decoder.later = decoder.later ? decoder.later : decoder.first;
  return decoder;
}

namespace {

struct FormGenerator final : qc::impl::FormGeneratorPassBase<FormGenerator> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(form(getOperation())))
      signalPassFailure();
  }

  LogicalResult form(ModuleOp module) {
    OpPassManager repair(ModuleOp::getOperationName());
    buildRepairPipeline(repair);
    if (failed(runPipeline(repair, module)))
      return failure();
    FailureOr<Decoder> decoder = findFunctions(module);
    if (failed(decoder) || failed(readOptions(*decoder)))
      return failure();
    if (isGenerator(decoder->later))
      return checkSettled(*decoder);

    OwningOpRef<ModuleOp> wrapped = wrapDecoder(*decoder);
    if (!wrapped)
      return failure();
    module.getBodyRegion().takeBody(wrapped->getBodyRegion());
    func::FuncOp function = getModelFunction(module);
    OpPassManager simplify(func::FuncOp::getOperationName());
    simplify.addPass(createTakeLastRowPass());
    buildCleanupPipeline(simplify);
    return success(succeeded(runPipeline(simplify, function)) && succeeded(formStates(function)) &&
                   succeeded(verifyModel(function)));
  }

  LogicalResult readOptions(Decoder &decoder) {
    Location loc = getOperation().getLoc();
    if (context < 0 || context > INT32_MAX)
      return emitError(loc) << "the context must be from 1 to " << INT32_MAX;
    if (context > 0)
      decoder.contextLength = context;
    for (StringRef pair : states) {
      auto [past, present] = pair.split('=');
      if (present.empty())
        return emitError(loc) << "expected PAST=PRESENT, got '" << pair << "'";
      decoder.presents[past.str()] = present;
    }
    return success();
  }

  /// A generator stays as it is, unless the options ask for another.
  LogicalResult checkSettled(const Decoder &decoder) {
    auto isState = [&](const auto &pair) {
      return llvm::any_of(collectOps<StateOp>(decoder.later), [&](StateOp state) {
        return state.getPast() == pair.first && state.getPresent() == pair.second;
      });
    };
    if (context == 0 && llvm::all_of(decoder.presents, isState))
      return success();
    return emitError(getOperation().getLoc(),
                     "this is a generator already, whose context and states are settled");
  }
};

} // namespace
