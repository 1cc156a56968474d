#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "quantc/Interpreter/Rewriting.h"
#include "quantc/Transforms/Passes.h"

namespace mlir::qc {
#define GEN_PASS_DEF_HOISTPOINTWISEPASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// The only operand of a pointwise op that is not a scalar; null if there is not exactly one.
static Value getTensorOperand(Operation *op) {
  if (!op || !op->hasTrait<Pointwise>() || findAxis(op))
    return {};
  auto tensors = llvm::filter_to_vector(op->getOperands(), [](Value v) { return getRank(v) > 0; });
  bool isMapped =
      tensors.size() == 1 && (op->hasTrait<Broadcasts>() || tensors.front() == op->getOperand(0));
  return isMapped && !isa<BiasAddOp>(op) ? tensors.front() : Value();
}

namespace {

/// Moves a chain of pointwise ops above a view, so that it can fuse with the view's producer.
///
/// Before: f(g(view(%x)))
/// After:  view(f(g(%x)))
struct HoistChain final : OpTraitRewritePattern<Pointwise> {
  using OpTraitRewritePattern::OpTraitRewritePattern;

  LogicalResult matchAndRewrite(Operation *op, PatternRewriter &rewriter) const override {
    SmallVector<Operation *> chain;
    Operation *source = op;
    while (Value operand = getTensorOperand(source)) {
      if (!operand.hasOneUse())
        return rewriter.notifyMatchFailure(op, "part of the chain has other uses");
      chain.push_back(source);
      source = operand.getDefiningOp();
    }
    if (!isRearrangement(source))
      return rewriter.notifyMatchFailure(op, "the chain does not start at a view");
    Value result = source->getOperand(0);
    if (getByteWidth(getElementTypeOrSelf(op->getResult(0))) >
        getByteWidth(getElementTypeOrSelf(result)))
      return rewriter.notifyMatchFailure(op, "more bytes would be stored");

    for (Operation *link : llvm::reverse(chain))
      result = clonePointwise(rewriter, link, getTensorOperand(link), result);
    rewriter.replaceOp(op, cloneMovement(rewriter, source, result));
    return success();
  }
};

/// Computes each value once, and not once for each of its copies. Here `f` is a pointwise op, or a
/// gather from a table of rank 1 that takes the broadcast as its indices.
///
/// Before: f(qc.broadcast(%x))
/// After:  qc.broadcast(f(%x))
struct HoistAboveBroadcast final : RewritePattern {
  explicit HoistAboveBroadcast(MLIRContext *context)
      : RewritePattern(MatchAnyOpTypeTag(), /*benefit=*/1, context) {}

  LogicalResult matchAndRewrite(Operation *op, PatternRewriter &rewriter) const override {
    auto gather = dyn_cast<GatherOp>(op);
    Dims table = gather ? getDims(gather.getInput()) : Dims();
    bool isLookup = table.size() == 1 && (table.front() - 1).isKnownNonNegative();
    Value operand = isLookup ? gather.getIndices() : getTensorOperand(op);
    auto source = operand ? operand.getDefiningOp<BroadcastOp>() : nullptr;
    if (!source || llvm::count(op->getOperands(), operand) != 1)
      return rewriter.notifyMatchFailure(op, "the elements do not come from a broadcast");
    Value input = source.getInput();
    // If the broadcast is empty, the original gather checks no index. So multiply the indices by
    // zero in that case, lest a bad one fail the run.
    if (Dim isUsed = Dim::min(product(getDims(source)), 1); isLookup && isUsed != 1) {
      Value factor = SizesOp::create(rewriter, op->getLoc(),
                                     RankedTensorType::get({}, getElementTypeOrSelf(input)),
                                     DimsAttr::fromDims(getContext(), isUsed));
      input = MulOp::create(rewriter, op->getLoc(), input, factor);
    }
    Value once = clonePointwise(rewriter, op, source, input);
    rewriter.replaceOp(op, cloneMovement(rewriter, source, once));
    return success();
  }
};

struct HoistPointwise final : qc::impl::HoistPointwisePassBase<HoistPointwise> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add<HoistChain, HoistAboveBroadcast>(&getContext());
    if (failed(applyPatternsGreedily(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
