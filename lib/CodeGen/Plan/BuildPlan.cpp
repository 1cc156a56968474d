#include "BatchVerifier.h"
#include "ControlFlow.h"
#include "KernelToNest.h"
#include "Signature.h"
#include "quantc/CodeGen/Plan/Passes.h"
#include "quantc/Dialect/Generation.h"
#include "quantc/Interpreter/HalfWeights.h"
#include "quantc/Target/Target.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::qc {
#define GEN_PASS_DEF_BUILDPLANPASS
#include "quantc/CodeGen/Plan/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

namespace {

/// Fills a variant with the nests for a function's ops, in their order.
class VariantBuilder {
public:
  VariantBuilder(plan::VariantOp variant, func::FuncOp function)
      : builder(ImplicitLocOpBuilder::atBlockEnd(variant.getLoc(), variant.getBody())),
        placement(builder, function), lateSymbols(getLateSymbols(function)),
        control(builder, placement, [this](Block &block) { return build(block); }) {}

  LogicalResult build(Block &block) {
    for (Operation &op : block)
      if (failed(build(&op)))
        return failure();
    return success();
  }

private:
  LogicalResult build(Operation *op) {
    builder.setLoc(getNamedLoc(op));
    return TypeSwitch<Operation *, LogicalResult>(op)
        // Constants and views are placed when they are read, and a yield is its parent's concern.
        .Case<ConstantOp, ViewOpInterface, YieldOp>([](auto) { return success(); })
        .Case<StateOp, CacheReadOp, StateReadOp>([](auto) { return success(); })
        .Case<CacheAppendOp, StateUpdateOp>([&](Operation *write) {
          placement.writeState(write);
          return success();
        })
        .Case([&](KernelOp kernel) { return buildNest(builder, placement, kernel); })
        .Case<BindSizeOp, IfOp, LoopOp, RaggedLoopOp, func::ReturnOp>(
            [&](auto known) { return control.build(known); })
        .Case<ConcatOp, PadOp, ScatterOp, RequireOp>([&](auto known) {
          buildOp(known);
          return success();
        })
        .Default([](Operation *other) -> LogicalResult {
          if (isWidening(other))
            return success();
          return other->emitOpError("cannot be planned outside a kernel; run qc-fuse-kernels");
        });
  }

  void buildOp(RequireOp op) {
    if (!isCheckedAtStart(op, lateSymbols))
      plan::CheckOp::create(builder, op.getMargin(),
                            getNodeName(op) + ": " + op.getMessage().str());
  }

  /// Copies an input of a pad or concat, unless its producer stored it in place.
  void fillPart(OpOperand &input) { placement.fill(placement.getPart(input), input.get()); }

  void buildOp(ConcatOp op) {
    for (OpOperand &input : op->getOpOperands())
      fillPart(input);
  }

  /// The borders of each axis span the later axes, and only the inside of the earlier ones.
  void buildOp(PadOp op) {
    fillPart(op.getInputMutable());
    Access fill = placement.locate(op.getFill()), whole = placement.placeResult(op);
    fill = fill.with(fill.spread({}, getRank(op), 0));
    Dims inner = getDims(op.getInput()), before = op.getBefore().toDims(), after = op.getAfter();
    Dims shape = getDims(op), start(shape.size(), 0);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      for (bool isAfter : {false, true}) {
        shape[axis] = isAfter ? after[axis] : before[axis];
        start[axis] = isAfter ? before[axis] + inner[axis] : 0;
        if (shape[axis] != 0)
          copy(builder, shape, fill, whole.with(whole.moveTo(start)));
      }
      shape[axis] = inner[axis];
      start[axis] = before[axis];
    }
  }

  /// The result starts as a copy of the input.
  void buildOp(ScatterOp op) {
    Access result = placement.placeResult(op);
    copy(builder, getDims(op), placement.locate(op.getInput()), result);
    Dims shape = getDims(op.getUpdates());
    NestBuilder nest(builder.getLoc(), shape);
    Access indices = placement.locate(op.getIndices());
    Value index = nest.load(indices.with(indices.spread(shape.front(), 2, 0)));
    Value update = nest.load(placement.locate(op.getUpdates()));
    plan::ScatterOp::create(nest, op.getCombiner(), update, index, nest.view(result),
                            DimAttr::get(op.getContext(), getDims(op).front()),
                            nest.getStringAttr(describeBadIndex(op)));
    nest.finish(builder);
  }

  ImplicitLocOpBuilder builder;
  Placement placement;
  llvm::StringSet<> lateSymbols;
  ControlFlow control;
};

struct BuildPlan final : qc::impl::BuildPlanPassBase<BuildPlan> {
  void runOnOperation() override {
    auto functions = llvm::to_vector(getOperation().getOps<func::FuncOp>());
    for (func::FuncOp function : functions) {
      if (!function.getBody().hasOneBlock()) {
        function.emitOpError("must have exactly one block");
        return signalPassFailure();
      }
      // A generator was verified before it was batched, and no longer has the form of one.
      SmallVector<RaggedLoopOp> loops = collectBatchLoops(function);
      if (!getTargetOf(function) || failed(verifyInputs(function)) ||
          failed(loops.empty() ? verifyGenerator(function) : verifyBatch(function, loops)))
        return signalPassFailure();
      OpBuilder builder(function);
      if (function == functions.front())
        buildSignature(builder, function);
      auto variant = plan::VariantOp::create(builder, function.getLoc());
      variant.getRegion().emplaceBlock();
      variant->setAttr(kTargetAttr, function->getAttr(kTargetAttr));
      if (failed(VariantBuilder(variant, function).build(function.front())))
        return signalPassFailure();
      eraseUnusedBuffers(variant);
      function.erase();
    }
  }
};

} // namespace
