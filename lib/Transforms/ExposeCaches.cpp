#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "quantc/Dialect/Model.h"
#include "quantc/Transforms/Passes.h"

namespace mlir::qc {
#define GEN_PASS_DEF_EXPOSECACHESPASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// Whether `value` is a state, what becomes one, or a view of either.
static bool isCache(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    auto function = dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp());
    return function && function.getArgAttr(argument.getArgNumber(), kStateAttr);
  }
  auto view = value.getDefiningOp<ViewOpInterface>();
  return llvm::any_of(value.getUsers(), llvm::IsaPred<func::ReturnOp, YieldOp>) ||
         (view && isCache(view.getInput()));
}

static Value reshape(OpBuilder &builder, Value value, ArrayRef<Dim> dims) {
  return ReshapeOp::create(builder, value.getLoc(), value, dims);
}

/// `queries x (keys * c)` becomes `(queries * c) x keys`.
static LogicalResult moveScale(BatchMatmulOp op, PatternRewriter &rewriter) {
  SmallVector<Operation *> views;
  Value source = op.getRhs();
  while (auto view = source.getDefiningOp<ViewOpInterface>()) {
    views.push_back(view);
    source = view.getInput();
  }
  auto scaling = source.getDefiningOp<MulOp>();
  if (!scaling || !getElementTypeOrSelf(source).isF32() || isCache(op.getRhs()))
    return failure();
  Value keys = scaling.getLhs(), scale = scaling.getRhs();
  if (getRank(keys) == 0)
    std::swap(keys, scale);
  if (product(getDims(scale)) != 1 || keys.getType() != source.getType() || !isCache(keys))
    return failure();

  IRMapping unscaled;
  unscaled.map(source, keys);
  for (Operation *view : llvm::reverse(views))
    rewriter.clone(*view, unscaled);
  Value queries =
      MulOp::create(rewriter, scaling.getLoc(), op.getLhs(), reshape(rewriter, scale, {}));
  rewriter.modifyOpInPlace(op, [&] {
    op.getLhsMutable().assign(queries);
    op.getRhsMutable().assign(unscaled.lookup(op.getRhs()));
  });
  return success();
}

/// With 3 heads for each of 2 groups, `[6, m, k] x [6, k, n]` becomes `[2, 3m, k] x [2, k, n]`.
static LogicalResult joinHeads(BatchMatmulOp op, PatternRewriter &rewriter) {
  int64_t rank = getRank(op.getRhs()), headAxis = rank - 3;
  auto transpose = op.getRhs().getDefiningOp<TransposeOp>();
  auto merge = (transpose ? transpose.getInput() : op.getRhs()).getDefiningOp<ReshapeOp>();
  auto repeat = merge ? merge.getInput().getDefiningOp<BroadcastOp>() : nullptr;
  if (!repeat || headAxis < 0 || getRank(repeat) != rank + 1 || getRank(op.getLhs()) != rank ||
      !getElementTypeOrSelf(op.getLhs()).isF32() || !isCache(repeat.getInput()) ||
      (transpose && !llvm::equal(transpose.getPerm().drop_back(2), llvm::seq(rank - 2))))
    return failure();
  Dims groups = getDims(repeat);
  Dim members = std::exchange(groups[headAxis + 1], 1);
  if (groups != getDims(repeat.getInput()))
    return failure();
  groups.erase(groups.begin() + headAxis + 1);
  Dims heads = groups, rows = getDims(op.getLhs());
  heads[headAxis] = heads[headAxis] * members;
  if (heads != getDims(merge) || ArrayRef(rows).drop_back(2) != ArrayRef(heads).drop_back(2))
    return failure();

  Value cache = reshape(rewriter, repeat.getInput(), groups);
  if (transpose)
    cache = TransposeOp::create(rewriter, op.getLoc(), cache, transpose.getPerm());
  rows[headAxis] = groups[headAxis];
  rows[rank - 2] = rows[rank - 2] * members;
  Value joined = BatchMatmulOp::create(rewriter, op.getLoc(), reshape(rewriter, op.getLhs(), rows),
                                       cache, rewriter.getF32Type());
  rewriter.replaceOp(op, reshape(rewriter, joined, getDims(op)));
  return success();
}

namespace {

struct ExposeCaches final : qc::impl::ExposeCachesPassBase<ExposeCaches> {
  void runOnOperation() override {
    if (!getOperation()->hasAttr(kContextAttr))
      return;
    RewritePatternSet patterns(&getContext());
    patterns.add(moveScale).add(joinHeads);
    if (failed(applyPatternsGreedily(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
