#include "IndexedProducts.h"

#include "quantc/Dialect/Ops.h"

using namespace mlir;
using namespace mlir::qc;

static Value swapLastAxes(OpBuilder &builder, Location loc, Value matrices) {
  auto order = llvm::to_vector(llvm::seq(getRank(matrices)));
  std::swap(order.end()[-2], order.back());
  return builder.createOrFold<TransposeOp>(loc, matrices, order);
}

static bool swapsLastAxes(TransposeOp op) {
  ArrayRef<int64_t> order = op.getPerm();
  int64_t rank = llvm::size(order);
  return rank >= 2 && order.back() == rank - 2 &&
         llvm::equal(order.drop_back(2), llvm::seq(rank - 2));
}

namespace {

/// Matrices that indices choose from a constant stack.
struct ChosenMatrices {
  /// Looks through casts that widen halves, and transposes of each matrix.
  static std::optional<ChosenMatrices> find(Value matrices) {
    ChosenMatrices chosen;
    for (Value value = matrices; Operation *op = value.getDefiningOp(); value = op->getOperand(0)) {
      auto gather = dyn_cast<GatherOp>(op);
      auto transpose = dyn_cast<TransposeOp>(op);
      if (gather && !chosen.gather && gather.getAxis() == 0 && getRank(gather.getInput()) == 3) {
        chosen.gather = gather;
      } else if (transpose && swapsLastAxes(transpose)) {
        chosen.isTransposed ^= !chosen.gather;
      } else if (!isa<CastOp>(op) || !getElementTypeOrSelf(value).isF32() ||
                 !isHalf(getElementTypeOrSelf(op->getOperand(0)))) {
        bool hasMatrices = chosen.gather && getDims(chosen.gather.getInput()).front() != 0;
        return isa<ConstantOp>(op) && hasMatrices ? std::optional(chosen) : std::nullopt;
      }
    }
    return std::nullopt;
  }

  GatherOp gather;
  /// Whether the matrices were transposed after they were chosen.
  bool isTransposed = false;
};

/// Before: qc.batch_matmul(%x, qc.gather(%stack, %ids)), or the same with the sides exchanged
/// After:  qc.indexed_dense(%x, %stack, %ids)
///
/// Exact, since each sum has the same terms in the same order.
struct RecognizeIndexedProduct final : OpRewritePattern<BatchMatmulOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(BatchMatmulOp op, PatternRewriter &rewriter) const override {
    if (!op.getType().getElementType().isF32() || op.getInt16())
      return rewriter.notifyMatchFailure(op, "not a plain product of floats");
    std::optional<ChosenMatrices> right = ChosenMatrices::find(op.getRhs());
    std::optional<ChosenMatrices> chosen = right ? right : ChosenMatrices::find(op.getLhs());
    if (!chosen)
      return rewriter.notifyMatchFailure(op, "no operand is gathered from a constant stack");

    Location loc = op.getLoc();
    Value rows = right ? op.getLhs() : swapLastAxes(rewriter, loc, op.getRhs());
    Value stack = chosen->gather.getInput();
    if (right.has_value() != chosen->isTransposed)
      stack = swapLastAxes(rewriter, loc, stack);
    stack = rewriter.createOrFold<CastOp>(loc, stack, rewriter.getF32Type());

    // A gather from 0, 1, 2, ... resolves a negative index and fails on a bad one, as before.
    Location lookup = chosen->gather.getLoc();
    Value numbers = IotaOp::create(rewriter, lookup,
                                   getTensorType(getDims(stack).front(), rewriter.getI64Type()));
    Value indices = GatherOp::create(rewriter, lookup, numbers, chosen->gather.getIndices(), 0);
    Dims dims = getDims(indices);
    dims.push_back(1);
    indices = ReshapeOp::create(rewriter, loc, indices, dims);
    dims.back() = getDims(rows).end()[-2];
    indices = rewriter.createOrFold<BroadcastOp>(loc, indices, dims);

    Value result = IndexedDenseOp::create(rewriter, loc, rows, stack, indices);
    rewriter.replaceOp(op, right ? result : swapLastAxes(rewriter, loc, result));
    return success();
  }
};

} // namespace

void qc::addIndexedProductPatterns(RewritePatternSet &patterns) {
  patterns.add<RecognizeIndexedProduct>(patterns.getContext());
}
