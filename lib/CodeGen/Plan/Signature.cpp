#include "Signature.h"

#include "quantc/CodeGen/Dialect/Ops.h"
#include "quantc/Interpreter/Interpreter.h"

using namespace mlir;
using namespace mlir::qc;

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

  SymbolValues likely = guessSizes(function);
  for (const auto &[name, source] : getSymbolSources(function))
    plan::InputSizeOp::create(b, name, source.input, source.axis, likely.at(name));
  for (const auto &[name, sizes] : getBroadcastSymbols(function))
    plan::BroadcastSizeOp::create(b, name, DimsAttr::fromDims(context, sizes), likely.at(name));
  for (RequireOp require : function.getOps<RequireOp>())
    plan::RequirementOp::create(b, require.getMargin(),
                                getNodeName(require) + ": " + require.getMessage().str());
}
