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

/// The transpose behind the value, if it changes the last axis.
static TransposeOp matchCostlyTranspose(Value value) {
  auto op = value.getDefiningOp<TransposeOp>();
  return op && getRank(op) > 0 && op.getPerm().back() != getRank(op) - 1 ? op : nullptr;
}

/// Padding with copies of the edge joins broadcasts. Others stay, since products look for them.
static bool repeatsBorder(Operation *op) {
  return isa<BroadcastOp>(op) && getRank(op->getOperand(0)) == getRank(op->getResult(0)) &&
         llvm::all_of(op->getUsers(), llvm::IsaPred<ConcatOp>);
}

/// A convolution needs adjacent channels, so the copy into the padding may as well transpose.
static bool padsConvolution(Operation *op) {
  return isa<PadOp>(op) && llvm::all_of(op->getUsers(), llvm::IsaPred<ConvOp>);
}

/// The operands whose axes run along the result's. The others are scalars, or follow `axis`.
static MutableArrayRef<OpOperand> getAlignedOperands(Operation *op) {
  MutableArrayRef<OpOperand> operands = op->getOpOperands();
  if (op->hasTrait<Broadcasts>() || isa<ConcatOp>(op))
    return operands;
  bool movesOn = op->hasTrait<Reduction>() || isa<QuantizeOp, DequantizeOp, SliceOp, PadOp>(op) ||
                 (isa<GatherOp>(op) && getRank(op->getOperand(1)) == 1) || repeatsBorder(op);
  return operands.take_front(movesOn && !padsConvolution(op) ? 1 : 0);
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

  static Value undo(OpBuilder &builder, Location loc, Value value, ArrayRef<int64_t> inverse) {
    Dims dims = getDims(value);
    if (dims.empty())
      return value;
    dims.insert(dims.begin(), inverse.size() - dims.size(), 1);
    auto source = value.getDefiningOp<TransposeOp>();
    if (source && llvm::equal(invertPermutationVector(source.getPerm()), inverse))
      return source.getInput();
    // What runs along one axis stays a plain list, as biases and scales are expected to be.
    Dims turned = applyPermutation(dims, inverse);
    if (llvm::count(dims, 1) + 1 >= llvm::size(dims)) {
      auto kept = ArrayRef(turned).drop_while([](const Dim &size) { return size == 1; });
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
