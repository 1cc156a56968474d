#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "quantc/CodeGen/Legalize/Passes.h"
#include "quantc/Interpreter/Rewriting.h"

namespace mlir::qc {
#define GEN_PASS_DEF_SHAREMATRICESPASS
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

struct ShareMatrices final : qc::impl::ShareMatricesPassBase<ShareMatrices> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add<SplitBatchAxes>(&getContext());
    auto products = llvm::to_vector_of<Operation *>(collectOps<BatchMatmulOp>(getOperation()));
    if (failed(applyOpPatternsGreedily(products, std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
