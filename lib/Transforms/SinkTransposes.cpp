#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "quantc/Interpreter/Rewriting.h"
#include "quantc/Interpreter/Transposes.h"
#include "quantc/Transforms/Passes.h"

namespace mlir::qc {
#define GEN_PASS_DEF_SINKTRANSPOSESPASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// Returns the transpose that defines the value if it changes the last axis, which takes a copy.
static TransposeOp matchCostlyTranspose(Value value) {
  auto op = value.getDefiningOp<TransposeOp>();
  return op && getRank(op) > 0 && op.getPerm().back() != getRank(op) - 1 ? op : nullptr;
}

/// Whether the op is a broadcast that only feeds concats, as edge padding does. Transposes do not
/// sink through other broadcasts, since the patterns for products look for those.
static bool repeatsBorder(Operation *op) {
  return isa<BroadcastOp>(op) && getRank(op->getOperand(0)) == getRank(op->getResult(0)) &&
         llvm::all_of(op->getUsers(), llvm::IsaPred<ConcatOp>);
}

/// Whether the op pads a convolution's input. A transpose stops above such a pad, since the
/// convolution needs contiguous channels and the pad's copy can transpose at no extra cost.
static bool padsConvolution(Operation *op) {
  return isa<PadOp>(op) && llvm::all_of(op->getUsers(), llvm::IsaPred<ConvOp>);
}

/// Returns the operands whose axes match the result's, or none if a transpose cannot sink through
/// the op. The other operands are scalars, or run along the op's `axis`.
static MutableArrayRef<OpOperand> getAlignedOperands(Operation *op) {
  MutableArrayRef<OpOperand> operands = op->getOpOperands();
  if (op->hasTrait<Broadcasts>() || isa<ConcatOp>(op))
    return operands;
  bool commutes = op->hasTrait<Reduction>() || isa<QuantizeOp, DequantizeOp, SliceOp, PadOp>(op) ||
                  (isa<GatherOp>(op) && getRank(op->getOperand(1)) == 1) || repeatsBorder(op);
  return operands.take_front(commutes && !padsConvolution(op) ? 1 : 0);
}

namespace {

/// Before: op(qc.transpose(%x), %y), where %y is transposed alike or is smaller
/// After:  qc.transpose(op(%x, %y with the transpose undone))
struct SinkTranspose final : RewritePattern {
  explicit SinkTranspose(MLIRContext *context) : RewritePattern(MatchAnyOpTypeTag(), 1, context) {}

  LogicalResult matchAndRewrite(Operation *op, PatternRewriter &rewriter) const override {
    ArrayRef<int64_t> order;
    for (OpOperand &operand : getAlignedOperands(op)) {
      if (op->hasTrait<Broadcasts>() && getDims(operand.get()) != getDims(op->getResult(0)))
        continue;
      TransposeOp source = matchCostlyTranspose(operand.get());
      if (!source || (!order.empty() && order != source.getPerm()))
        return rewriter.notifyMatchFailure(op, "the operands are not all transposed alike");
      order = source.getPerm();
    }
    if (order.empty())
      return rewriter.notifyMatchFailure(op, "no operand is transposed");

    SmallVector<int64_t> inverse = invertPermutationVector(order);
    SmallVector<Value> operands = op->getOperands();
    for (OpOperand &operand : getAlignedOperands(op))
      operands[operand.getOperandNumber()] = undo(rewriter, op->getLoc(), operand.get(), inverse);
    Operation *moved = rewriter.clone(*op);
    moved->setOperands(operands);
    Value result = moved->getResult(0);
    result.setType(
        getTensorType(applyPermutation(getDims(result), inverse), getElementTypeOrSelf(result)));
    if (std::optional<int64_t> axis = findAxis(op))
      cast<AxisOpInterface>(moved).setOptionalAxis(order[*axis]);
    if (auto pad = dyn_cast<PadOp>(moved))
      pad.setBeforeAttr(DimsAttr::fromDims(op->getContext(),
                                           applyPermutation(pad.getBefore().toDims(), inverse)));
    rewriter.replaceOp(op, TransposeOp::create(rewriter, op->getLoc(), result, order));
    return success();
  }

  /// Returns `value` permuted by `inverse`, after adding leading axes up to that rank.
  static Value undo(OpBuilder &builder, Location loc, Value value, ArrayRef<int64_t> inverse) {
    Dims dims = getDims(value);
    if (dims.empty())
      return value;
    dims.insert(dims.begin(), inverse.size() - dims.size(), 1);
    auto source = value.getDefiningOp<TransposeOp>();
    if (source && llvm::equal(invertPermutationVector(source.getPerm()), inverse))
      return source.getInput();
    // A tensor that varies along one axis only needs no transpose. It also loses its leading axes
    // of size 1, since later patterns expect biases and scales of rank 1.
    Dims permuted = applyPermutation(dims, inverse);
    if (llvm::count(dims, 1) + 1 >= llvm::size(dims)) {
      auto kept = ArrayRef(permuted).drop_while([](const Dim &size) { return size == 1; });
      return ReshapeOp::create(builder, loc, value, kept);
    }
    return TransposeOp::create(builder, loc, ReshapeOp::create(builder, loc, value, dims), inverse);
  }
};

/// Before: qc.reshape(qc.transpose(%x)), which splits the last axis
/// After:  qc.transpose(qc.reshape(%x))
struct SinkTransposeBelowSplit final : OpRewritePattern<ReshapeOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(ReshapeOp op, PatternRewriter &rewriter) const override {
    SmallVector<int64_t> order = findTransposeAfterSplit(op);
    if (order.empty())
      return rewriter.notifyMatchFailure(op, "it does not split a transposed axis");
    Value split =
        ReshapeOp::create(rewriter, op.getLoc(), op.getInput().getDefiningOp()->getOperand(0),
                          applyPermutation(getDims(op), invertPermutationVector(order)));
    rewriter.replaceOp(op, TransposeOp::create(rewriter, op.getLoc(), split, order));
    return success();
  }
};

struct SinkTransposes final : qc::impl::SinkTransposesPassBase<SinkTransposes> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add<SinkTranspose, SinkTransposeBelowSplit>(&getContext());
    if (failed(applyPatternsGreedily(getOperation(), std::move(patterns),
                                     GreedyRewriteConfig().setUseTopDownTraversal())))
      signalPassFailure();
  }
};

} // namespace
