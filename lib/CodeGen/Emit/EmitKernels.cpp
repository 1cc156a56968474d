#include "BareLoop.h"
#include "ChainKernel.h"
#include "EmitNest.h"
#include "Work.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "quantc/CodeGen/Emit/Passes.h"
#include "quantc/CodeGen/Emit/Sizes.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::qc {
#define GEN_PASS_DEF_EMITKERNELSPASS
#include "quantc/CodeGen/Emit/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

namespace {

/// What takes the place of a kernel in its dispatches.
struct Callee {
  StringRef function;
  plan::LaunchAttr launch;
};

} // namespace

static FailureOr<Callee> emitKernel(FunctionLibrary &library, const Target &target,
                                    plan::KernelOp kernel) {
  Operation *body = &kernel.getBody()->front();
  ValueRange buffers = kernel.getBody()->getArguments();
  FailureOr<EmittedKernel> emitted =
      TypeSwitch<Operation *, FailureOr<EmittedKernel>>(body)
          .Case<plan::ChainOp, plan::LineChainOp>(
              [&](auto chain) { return emitChain(library, target, chain, buffers); })
          .Default([&](Operation *nest) {
            return emitNest(library, target, cast<plan::NestOp>(nest), buffers);
          });
  if (failed(emitted))
    return failure();
  KernelWork work = KernelWork::of(kernel, target.rates);
  auto attr = [&](const Dim &dim) { return DimAttr::get(kernel.getContext(), dim); };
  return Callee{emitted->function.getName(),
                plan::LaunchAttr::get(kernel.getContext(), attr(product(emitted->grid)),
                                      attr(emitted->scratchBytes), attr(work.cycles),
                                      attr(work.int8Macs), attr(work.int16Macs),
                                      attr(work.floatMacs))};
}

static LogicalResult emitVariant(plan::VariantOp variant, const SymbolTable &symbols,
                                 SizeTable &sizes) {
  const Target *target = getTargetOf(variant);
  if (!target)
    return failure();
  FunctionLibrary library(variant.getParentOp(), target->name, sizes, target->machine);
  DenseMap<plan::KernelOp, Callee> callees;
  bool multipliesBytes = false, multipliesInt16 = false, multipliesFloats = false;
  if (SmallVector<plan::NestOp> nests = collectOps<plan::NestOp>(variant); !nests.empty())
    return nests.front().emitOpError("is not in a kernel; run plan-outline-kernels");
  for (plan::DispatchOp dispatch : collectOps<plan::DispatchOp>(variant)) {
    auto kernel = symbols.lookup<plan::KernelOp>(dispatch.getKernel());
    if (!kernel)
      return dispatch.emitOpError("has been emitted already");
    if (!callees.contains(kernel)) {
      FailureOr<Callee> callee = emitKernel(library, *target, kernel);
      if (failed(callee))
        return failure();
      callees[kernel] = *callee;
    }
    auto [function, launch] = callees[kernel];
    dispatch.setKernel(function);
    dispatch.setLaunchAttr(launch);
    multipliesBytes |= launch.getInt8().getValue() != 0;
    multipliesInt16 |= launch.getInt16().getValue() != 0;
    multipliesFloats |= launch.getF32().getValue() != 0;
  }

  auto builder = ImplicitLocOpBuilder::atBlockEnd(variant.getLoc(), variant.getBody());
  if (multipliesBytes)
    emitBareLoop(builder, library, *target->int8Multiplier);
  if (multipliesInt16)
    emitBareLoop(builder, library, *target->int16Multiplier);
  if (multipliesFloats)
    emitBareLoop(builder, library, *target->floatMultiplier);
  for (func::FuncOp function : library.getFunctions())
    function->setAttr(kTargetAttr, variant->getAttr(kTargetAttr));
  return success();
}

namespace {

struct EmitKernels final : qc::impl::EmitKernelsPassBase<EmitKernels> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    plan::SignatureOp signature = plan::getSignature(module);
    if (!signature)
      return signalPassFailure();
    SizeTable sizes = makeSizeTable(signature);
    SymbolTable symbols(module);
    for (plan::VariantOp variant : module.getOps<plan::VariantOp>())
      if (failed(emitVariant(variant, symbols, sizes)))
        return signalPassFailure();
    auto builder = ImplicitLocOpBuilder::atBlockEnd(signature.getLoc(), signature.getBody());
    for (const auto &[name, formula] : sizes.getAbbreviations())
      plan::NamedSizeOp::create(builder, name, DimAttr::get(&getContext(), formula));
    signature.setKernelSizesAttr(DimsAttr::fromDims(&getContext(), sizes.getAdded()));
    for (plan::KernelOp kernel : llvm::make_early_inc_range(module.getOps<plan::KernelOp>()))
      kernel.erase();
  }
};

} // namespace
