#include "Signature.h"

#include "quantc/CodeGen/Dialect/Ops.h"
#include "quantc/Dialect/Generation.h"
#include "quantc/Interpreter/Interpreter.h"

using namespace mlir;
using namespace mlir::qc;

bool codegen::isCheckedAtStart(RequireOp op, const llvm::StringSet<> &lateSymbols) {
  return isa<func::FuncOp>(op->getParentOp()) &&
         findSymbols(op.getMargin().getValue(), lateSymbols).empty();
}

void codegen::buildSignature(OpBuilder &builder, func::FuncOp function) {
  MLIRContext *context = builder.getContext();
  auto signature = plan::SignatureOp::create(builder, function.getLoc(), DimsAttr());
  auto b =
      ImplicitLocOpBuilder::atBlockEnd(function.getLoc(), &signature.getRegion().emplaceBlock());
  SmallVector<GeneratorState> states = getGeneratorStates(function);
  for (auto [index, type] : llvm::enumerate(function.getArgumentTypes().drop_back(states.size())))
    plan::InputPortOp::create(b, getInputName(function, index), cast<RankedTensorType>(type),
                              function.getArgAttrOfType<DimsAttr>(index, kGivenSizesAttr));
  for (auto [index, type] : llvm::enumerate(function.getResultTypes().drop_back(states.size())))
    plan::OutputPortOp::create(b, getOutputName(function, index), cast<RankedTensorType>(type),
                               IntegerAttr());
  for (const GeneratorState &state : states)
    plan::OutputPortOp::create(b, getOutputName(function, state.result),
                               getTensorType(state.capacity, getElementTypeOrSelf(state.argument)),
                               state.growingAxis
                                   ? b.getI32IntegerAttr(static_cast<int32_t>(*state.growingAxis))
                                   : IntegerAttr());
  if (auto length = function->getAttrOfType<IntegerAttr>(kContextAttr)) {
    auto pieces = function->getAttrOfType<DenseI64ArrayAttr>(kPiecesAttr);
    auto generator =
        plan::GeneratorOp::create(b, length.getValue().getSExtValue(), pieces[0], pieces[1]);
    for (StringRef name : {kSwitchesAttr, kCausalAttr, kTokenRulesAttr})
      if (Attribute attribute = function->getAttr(name))
        generator->setDiscardableAttr(name, attribute);
  }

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
