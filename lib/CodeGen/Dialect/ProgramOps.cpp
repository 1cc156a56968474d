// Kernels, their dispatches, and the signature.

#include "mlir/Interfaces/FunctionInterfaces.h"
#include "quantc/CodeGen/Dialect/Ops.h"
#include "quantc/abi.h"

using namespace mlir;
using namespace mlir::qc;

LogicalResult plan::KernelOp::verifyRegions() {
  if (!llvm::hasSingleElement(*getBody()) ||
      !isa<NestOp, ChainOp, LineChainOp>(getBody()->front())) // C1
    return emitOpError("expects one nest or one chain");
  if (!llvm::all_of(getBody()->getArgumentTypes(), llvm::IsaPred<BufferType>)) // C2
    return emitOpError("expects parameters that are buffers");
  return success();
}

LogicalResult plan::DispatchOp::verify() {
  if (getOffsets() && getOffsets()->getElements().size() != getNumOperands()) // C2
    return emitOpError("expects an offset for each buffer");
  for (Type type : getWrites().getTypes())
    if (Place place = cast<BufferType>(type).getPlace();
        place == Place::Input || place == Place::Weights) // C3
      return emitOpError() << "cannot write " << type;
  return success();
}

LogicalResult plan::DispatchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  Operation *callee = symbols.lookupNearestSymbolFrom(*this, getKernelAttr());
  if (getLaunch())
    return isa_and_present<FunctionOpInterface>(callee) ? success()
                                                        : emitOpError("expects a function");
  auto kernel = dyn_cast_if_present<KernelOp>(callee);
  if (!kernel || !llvm::equal(kernel.getBody()->getArgumentTypes(), getOperandTypes())) // C1
    return emitOpError("expects a kernel that takes its buffers");
  return success();
}

bool plan::DispatchOp::conflictsWith(DispatchOp other) {
  auto writesFor = [](DispatchOp writer, DispatchOp user) {
    return llvm::any_of(writer.getWrites(), [&](Value buffer) {
      return llvm::is_contained(user.getOperands(), buffer);
    });
  };
  return writesFor(*this, other) || writesFor(other, *this);
}

LogicalResult plan::TogetherOp::verifyRegions() {
  if (llvm::hasNItemsOrMore(*getBody(), QC_MAX_TOGETHER + 1)) // C1
    return emitOpError() << "expects at most " << QC_MAX_TOGETHER << " dispatches";
  SmallVector<DispatchOp> earlier;
  for (Operation &op : *getBody()) {
    auto dispatch = dyn_cast<DispatchOp>(op);
    if (!dispatch || dispatch.getMessage()) // C2
      return emitOpError("expects only dispatches that cannot fail");
    if (llvm::any_of(earlier,
                     [&](DispatchOp other) { return dispatch.conflictsWith(other); })) // C3
      return dispatch.emitOpError("must wait for an earlier dispatch");
    earlier.push_back(dispatch);
  }
  return success();
}

LogicalResult plan::SetSizesOp::verify() { // C1
  return getSymbols().size() == getValues().getElements().size()
             ? success()
             : emitOpError("expects a value for each symbol");
}

LogicalResult plan::StatePortOp::verify() { // C1
  if ((getKind() == StateKind::Cache) != getGrowth().has_value())
    return emitOpError("expects a growth for a cache, and for nothing else");
  if (getGrowth() && getGrowth()->getStepPositions() < 1)
    return emitOpError("expects steps of at least one position");
  return success();
}

plan::SignatureOp plan::getSignature(ModuleOp module) {
  auto signatures = module.getOps<SignatureOp>();
  if (llvm::hasSingleElement(signatures))
    return *signatures.begin();
  module.emitOpError("expects one plan.signature; run qc-build-plan");
  return {};
}
