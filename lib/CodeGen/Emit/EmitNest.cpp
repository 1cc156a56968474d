#include "EmitNest.h"

#include "Kernels.h"
#include "SeenKeys.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

/// Checks what the dialect leaves to the passes before this one.
static LogicalResult checkPrepared(plan::NestOp nest, const Target &target) {
  size_t rank = nest.getShape().getElements().size();
  auto product = dyn_cast_if_present<plan::TiledProductOp>(nest.getAnchor().getOperation());
  if (rank == 0 ||
      (rank == 1 &&
       isa_and_present<plan::DepthwiseOp, plan::RoundRowsOp>(nest.getAnchor().getOperation())) ||
      (product && (rank == 1 || Access::of(product.getPanels()).strides[rank - 2] != 0)))
    return nest.emitOpError("lacks an axis; run plan-simplify-nests");
  return TypeSwitch<Operation *, LogicalResult>(nest.getAnchor() ? nest.getAnchor()
                                                                 : nest.getOperation())
      .Case<plan::TiledProductOp, plan::WinogradOp, plan::DepthwiseOp>(
          [&](auto op) { return checkSchedule(op, target); })
      .Default(success());
}

FailureOr<EmittedKernel> codegen::emitNest(FunctionLibrary &library, const Target &target,
                                           plan::NestOp nest, ValueRange buffers) {
  if (failed(checkPrepared(nest, target)))
    return failure();
  NestEmitter e(library, target, nest, buffers);
  if (plan::getKeyFinder(nest))
    SeenKeys::ofStage(e).bindSizesAtEntry();
  Operation *anchor = nest.getAnchor();
  if (!anchor) {
    emitMap(e);
    return e.finishNest();
  }
  return TypeSwitch<Operation *, FailureOr<EmittedKernel>>(anchor)
      .Case<plan::SoftmaxOp, plan::LayerNormOp, plan::ReduceOp, plan::RunningSumOp, plan::TopKOp,
            plan::FindOp, plan::FindKeysOp, plan::SuppressOp, plan::ScatterOp, plan::DepthwiseOp,
            plan::WinogradOp, plan::PackOp, plan::TiledProductOp, plan::PackRowsOp,
            plan::RoundRowsOp, plan::LinearAttentionOp>([&](auto op) {
        emitAnchor(e, op);
        return e.finishNest();
      })
      .Default([](Operation *op) { return op->emitOpError("has no kernel"); });
}
