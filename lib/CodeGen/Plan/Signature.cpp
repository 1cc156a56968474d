#include "Signature.h"

#include "StateStorage.h"
#include "quantc/Interpreter/Interpreter.h"

using namespace mlir;
using namespace mlir::qc;

bool codegen::isCheckedAtStart(RequireOp op, const llvm::StringSet<> &lateSymbols) {
  return isa<func::FuncOp>(op->getParentOp()) &&
         findSymbols(op.getMargin().getValue(), lateSymbols).empty();
}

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

static void describeGenerator(ImplicitLocOpBuilder &b, func::FuncOp function) {
  auto pieces = function->getAttrOfType<DenseI64ArrayAttr>(kPiecesAttr);
  auto generator = plan::GeneratorOp::create(b, TokenCounts::of(function).context, pieces[0],
                                             pieces[1], IntegerAttr());
  generator.setOptionalMask(findOptionalMask(function));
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
  for (auto [index, type] : llvm::enumerate(function.getResultTypes()))
    plan::OutputPortOp::create(b, getOutputName(function, index), cast<RankedTensorType>(type));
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
