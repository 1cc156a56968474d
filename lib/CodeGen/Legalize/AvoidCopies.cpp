#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "quantc/CodeGen/Legalize/Passes.h"
#include "quantc/Interpreter/Functions.h"
#include "quantc/Interpreter/Rewriting.h"

namespace mlir::qc {
#define GEN_PASS_DEF_AVOIDCOPIESPASS
#include "quantc/CodeGen/Legalize/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// The leading sizes of one shape, and then the last two of another.
static Dims withMatrices(ArrayRef<Dim> batch, ArrayRef<Dim> matrices) {
  Dims dims(batch.drop_back(2));
  llvm::append_range(dims, matrices.take_back(2));
  return dims;
}

/// Whether the integers count from zero, as those of an exporter's range `0 + iota * 1` do.
static bool arePositions(Value value) {
  Operation *op = value.getDefiningOp();
  if (isa_and_present<ReshapeOp>(op))
    return arePositions(op->getOperand(0));
  if (!isa_and_present<AddOp, MulOp>(op))
    return isa_and_present<IotaOp>(op) && getElementTypeOrSelf(value).isSignlessInteger(64);
  return llvm::any_of(llvm::seq(2), [&](unsigned side) {
    return evaluateScalar(op->getOperand(side)) == (isa<MulOp>(op) ? 1 : 0) &&
           arePositions(op->getOperand(1 - side));
  });
}

static bool isAlwaysTrue(Value condition) {
  if (auto view = condition.getDefiningOp<BroadcastOp>())
    return isAlwaysTrue(view.getInput());
  if (auto comparison = condition.getDefiningOp<CompareOp>())
    return comparison.getPredicate() == Predicate::LessOrEqual &&
           evaluateScalar(comparison.getLhs()) == 0 && arePositions(comparison.getRhs());
  return evaluateScalar(condition) == 1;
}

/// Whether a slice takes the first or the second half of the last axis of `whole`.
static bool isHalfOf(SliceOp slice, Value whole, int64_t number) {
  Dim half = getDims(slice).back();
  return slice.getInput() == whole && slice.getAxis() == getRank(whole) - 1 &&
         slice.getStep() == 1 && getDims(whole).back() == half * 2 &&
         slice.getStart().getValue() == half * number;
}

namespace {

/// No strides express a reshape that merges a repeated axis with another. Each sum keeps its terms.
///
/// Before: qc.batch_matmul(%x, qc.reshape(qc.broadcast(%constant)))
/// After:  qc.reshape(qc.batch_matmul(qc.reshape(%x), qc.broadcast(%constant)))
struct SplitBatchAxes final : OpRewritePattern<BatchMatmulOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(BatchMatmulOp op, PatternRewriter &rewriter) const override {
    int64_t rank = getRank(op.getRhs());
    auto transpose = op.getRhs().getDefiningOp<TransposeOp>();
    if (transpose && !llvm::equal(transpose.getPerm().drop_back(2), llvm::seq(rank - 2)))
      return rewriter.notifyMatchFailure(op, "a transpose moves the batch axes");
    auto merge = (transpose ? transpose.getInput() : op.getRhs()).getDefiningOp<ReshapeOp>();
    auto repeat = merge ? merge.getInput().getDefiningOp<BroadcastOp>() : nullptr;
    if (!repeat || getRank(repeat) <= rank || !evaluateConstant(repeat.getInput()))
      return rewriter.notifyMatchFailure(op, "the right operand merges no repeats of a constant");
    Value constant = repeat.getInput();
    Dims batch = getDims(repeat), merged = getDims(merge), rows = getDims(op.getLhs());
    if (getRank(constant) != getRank(repeat) || withMatrices(batch, merged) != batch ||
        withMatrices(batch, getDims(constant)) != batch || withMatrices(rows, merged) != merged)
      return rewriter.notifyMatchFailure(op, "the views change the matrices");
    for (Value zeroPoint : {op.getLhsZeroPoint(), op.getRhsZeroPoint()})
      if (zeroPoint && getRank(zeroPoint) != 0)
        return rewriter.notifyMatchFailure(op, "a zero point is not a scalar");

    Location loc = op.getLoc();
    if (transpose) {
      auto perm = llvm::to_vector(llvm::seq(getRank(constant)));
      if (transpose.getPerm().back() != rank - 1)
        std::swap(perm.end()[-2], perm.back());
      constant = TransposeOp::create(rewriter, loc, constant, perm);
    }
    Value lhs = ReshapeOp::create(rewriter, loc, op.getLhs(), withMatrices(batch, rows));
    Value rhs =
        BroadcastOp::create(rewriter, loc, constant, withMatrices(batch, getDims(constant)));
    Value result = op.rebuild(rewriter, lhs, rhs, op.getType().getElementType(),
                              op.getLhsZeroPoint(), op.getRhsZeroPoint());
    rewriter.replaceOpWithNewOp<ReshapeOp>(op, result, getDims(op));
    return success();
  }
};

/// Before: qc.and(qc.compare le(0, qc.iota), %keys)
/// After:  qc.broadcast(%keys)
struct DropTrueCondition final : OpRewritePattern<AndOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(AndOp op, PatternRewriter &rewriter) const override {
    if (!op.getType().getElementType().isInteger(1))
      return rewriter.notifyMatchFailure(op, "the operands are not conditions");
    for (unsigned side : {0U, 1U}) {
      if (isAlwaysTrue(op->getOperand(side))) {
        rewriter.replaceOpWithNewOp<BroadcastOp>(op, op->getOperand(1 - side), getDims(op));
        return success();
      }
    }
    return rewriter.notifyMatchFailure(op, "either condition may be false");
  }
};

/// Before: qc.select(qc.broadcast(%keys), %seen, %hidden)
/// After:  qc.broadcast(qc.select(%keys, %seen, %hidden))
struct SelectBeforeRepeating final : OpRewritePattern<SelectOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(SelectOp op, PatternRewriter &rewriter) const override {
    auto repeat = op->getOperand(0).getDefiningOp<BroadcastOp>();
    Value then = op->getOperand(1), otherwise = op->getOperand(2);
    if (!repeat || product(getDims(then)) != 1 || product(getDims(otherwise)) != 1)
      return rewriter.notifyMatchFailure(op, "no repeated condition chooses between two numbers");
    Value once = SelectOp::create(rewriter, op.getLoc(), repeat.getInput(), then, otherwise);
    rewriter.replaceOpWithNewOp<BroadcastOp>(op, once, getDims(op));
    return success();
  }
};

/// The multiplication is exact, and joins the nest that reads it.
///
/// Before: qc.concat(qc.neg(second half of %x), first half of %x)
/// After:  qc.reshape(qc.mul(the halves of %x in reverse, [[-1], [1]]))
struct SwapHalvesInView final : OpRewritePattern<ConcatOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(ConcatOp op, PatternRewriter &rewriter) const override {
    Dims dims = getDims(op);
    int64_t last = getRank(op) - 1;
    if (op.getInputs().size() != 2 || op.getAxis() != last || getRank(op) >= kMaxRank ||
        !op.getType().getElementType().isF32() || !dims.back().divideExactly(int64_t{2} * kLanes))
      return rewriter.notifyMatchFailure(op, "it joins no two halves of whole vectors");
    auto negation = op.getInputs()[0].getDefiningOp<NegOp>();
    auto second = negation ? negation->getOperand(0).getDefiningOp<SliceOp>() : nullptr;
    auto first = op.getInputs()[1].getDefiningOp<SliceOp>();
    if (!first || !second || !isHalfOf(first, first.getInput(), 0) ||
        !isHalfOf(second, first.getInput(), 1))
      return rewriter.notifyMatchFailure(op, "the halves are not those of a rotation");

    Location loc = op.getLoc();
    dims.back() = 2;
    dims.push_back(getDims(first).back());
    Value halves = ReshapeOp::create(rewriter, loc, first.getInput(), dims);
    Value swapped = SliceOp::create(rewriter, loc, halves, last, Dim(1), Dim(2), /*step=*/-1);
    auto type = RankedTensorType::get({2, 1}, rewriter.getF32Type());
    Value signs = ConstantOp::create(rewriter, loc, DenseElementsAttr::get(type, {-1.0F, 1.0F}));
    rewriter.replaceOpWithNewOp<ReshapeOp>(op, MulOp::create(rewriter, loc, swapped, signs),
                                           getDims(op));
    return success();
  }
};

struct AvoidCopies final : qc::impl::AvoidCopiesPassBase<AvoidCopies> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add<SplitBatchAxes, DropTrueCondition, SelectBeforeRepeating, SwapHalvesInView>(
        &getContext());
    if (failed(applyPatternsGreedily(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
