#include "Signature.h"

#include "StateStorage.h"
#include "quantc/Interpreter/Interpreter.h"

using namespace mlir;
using namespace mlir::qc;

/// The encoder's mask, if callers may leave it out. Its length must be that of another input, since
/// inputs are padded to a length that is fixed.
static std::optional<unsigned> findOptionalMask(func::FuncOp function) {
  std::optional<unsigned> input = findInput(function, InputRole::Mask);
  if (!input)
    return std::nullopt;
  Value mask = function.getArgument(*input);
  std::map<std::string, SymbolSource> sources = getSymbolSources(function);
  auto isOfOtherInput = [&](const Dim &size) {
    auto source = sources.find(size.getSymbol().value_or("").str());
    return source != sources.end() && source->second.input != *input;
  };
  Dims dims = getDims(mask);
  Type element = getElementTypeOrSelf(mask);
  bool isOptional =
      (element.isF32() || element.isInteger()) && !dims.empty() && isOfOtherInput(dims.back()) &&
      llvm::all_of(dims, [&](const Dim &size) { return size == 1 || isOfOtherInput(size); });
  return isOptional ? input : std::nullopt;
}

/// Whether a run finds in each loop what an earlier run of its sequence has written, and whether
/// that saves reading the weights again. It holds if only caches change, and each is read where it
/// is appended to.
static bool canChainRuns(ArrayRef<RaggedLoopOp> loops) {
  auto stopAtEarlyRead = [](Operation *op) {
    bool readsEarly = isa<CacheReadOp>(op) && op->getOperand(0).getDefiningOp<StateOp>();
    return readsEarly || isa<StateUpdateOp>(op) ? WalkResult::interrupt() : WalkResult::advance();
  };
  return loops.size() > 1 && llvm::none_of(loops, [&](RaggedLoopOp loop) {
           return loop->walk(stopAtEarlyRead).wasInterrupted();
         });
}

static void describeGenerator(ImplicitLocOpBuilder &b, func::FuncOp function) {
  auto pieces = function->getAttrOfType<DenseI64ArrayAttr>(kPiecesAttr);
  auto generator = plan::GeneratorOp::create(b, TokenCounts::of(function).context, pieces[0],
                                             pieces[1], IntegerAttr());
  generator.setOptionalMask(findOptionalMask(function));
  if (SmallVector<RaggedLoopOp> loops = collectBatchLoops(function); !loops.empty()) {
    generator.setBatchesFirstRuns(loops.front()->getParentOp() == function);
    generator.setBatchesLaterRuns(true);
    generator.setChainsRuns(canChainRuns(loops));
  }
  for (StringRef name : {kSwitchesAttr, kCausalAttr, kTokenRulesAttr})
    if (Attribute attribute = function->getAttr(name))
      generator->setDiscardableAttr(name, attribute);
  for (StateOp state : collectOps<StateOp>(function))
    codegen::StateStorage(state).describe(b);
}

void codegen::buildSignature(OpBuilder &builder, func::FuncOp function) {
  MLIRContext *context = builder.getContext();
  auto signature = plan::SignatureOp::create(builder, function.getLoc(), DimsAttr());
  auto b =
      ImplicitLocOpBuilder::atBlockEnd(function.getLoc(), &signature.getRegion().emplaceBlock());
  for (auto [index, type] : llvm::enumerate(function.getArgumentTypes()))
    plan::InputPortOp::create(b, getInputName(function, index), cast<RankedTensorType>(type),
                              function.getArgAttrOfType<DimsAttr>(index, kGivenSizesAttr));
  // Callers see the logits of one run.
  size_t batchAxes = collectBatchLoops(function).empty() ? 0 : 1;
  for (auto [index, type] : llvm::enumerate(function.getResultTypes()))
    plan::OutputPortOp::create(b, getOutputName(function, index),
                               getTensorType(ArrayRef<Dim>(getDims(type)).drop_front(batchAxes),
                                             getElementTypeOrSelf(type)));
  if (isGenerator(function))
    describeGenerator(b, function);

  SymbolValues likely = guessSizes(function);
  for (const auto &[name, source] : getSymbolSources(function))
    plan::InputSizeOp::create(b, name, source.input, source.axis, likely.at(name));
  for (const auto &[name, sizes] : getBroadcastSymbols(function))
    plan::BroadcastSizeOp::create(b, name, DimsAttr::fromDims(context, sizes), likely.at(name));
  llvm::StringSet<> lateSymbols = getLateSymbols(function);
  for (RequireOp require : function.getOps<RequireOp>())
    if (isCheckedAtStart(require, lateSymbols))
      plan::RequirementOp::create(b, require.getMargin(),
                                  getNodeName(require) + ": " + require.getMessage().str());
}
