#include "mlir/Transforms/RegionUtils.h"
#include "quantc/Transforms/Passes.h"

namespace mlir::qc {
#define GEN_PASS_DEF_TAKELASTROWPASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// The axis of which each user of the value takes only the last position, if there is one.
static std::optional<int64_t> findSlicedAxis(Value value) {
  std::optional<int64_t> axis;
  for (Operation *user : value.getUsers()) {
    auto slice = dyn_cast<SliceOp>(user);
    if (!slice || (axis && axis != slice.getAxis()))
      return std::nullopt;
    axis = slice.getAxis();
    if (slice.getStart().getValue() != getDims(value)[*axis] - 1 || getDims(slice)[*axis] != 1)
      return std::nullopt;
  }
  return axis;
}

/// Before: qc.slice(op(%x, %y)), of the last position
/// After:  op(qc.slice(%x), qc.slice(%y))
///
/// Exact, since the op computes that position from the same one of its operands. Returns whether
/// the op has changed.
static bool moveSlicesAbove(Operation *op, IRRewriter &rewriter) {
  std::optional<int64_t> axis =
      op->getNumResults() == 1 ? findSlicedAxis(op->getResult(0)) : std::nullopt;
  std::optional<AxisMap> map = axis ? findAxisMap(op) : std::nullopt;
  if (!map || !map->isIndependent(*axis))
    return false;
  Value result = op->getResult(0);
  Dim size = getDims(result)[*axis];
  SmallVector<std::pair<OpOperand *, int64_t>> sliced;
  for (OpOperand &use : op->getOpOperands()) {
    std::optional<int64_t> own = map->getOperandAxis(use.getOperandNumber(), *axis);
    if (!own || getDims(use.get())[*own] == 1)
      continue;
    // Only a run knows whether a broadcast from another open size repeats anything.
    if (getDims(use.get())[*own] != size)
      return false;
    sliced.emplace_back(&use, *own);
  }

  Location loc = result.user_begin()->getLoc();
  rewriter.setInsertionPoint(op);
  for (auto [use, own] : sliced)
    use->set(SliceOp::create(rewriter, loc, use->get(), own, size - 1, Dim(1)));
  result.setType(withSize(result, *axis, 1));
  for (Operation *slice : llvm::to_vector(result.getUsers()))
    rewriter.replaceOp(slice, result);
  return true;
}

namespace {

struct TakeLastRow final : qc::impl::TakeLastRowPassBase<TakeLastRow> {
  void runOnOperation() override {
    // A dead user would make an op's whole result seem needed.
    IRRewriter rewriter(&getContext());
    (void)runRegionDCE(rewriter, getOperation().getBody());

    // Users come before their producers in this order, so a slice keeps moving until it has passed
    // a product. A rewrite erases only ops that have been visited.
    SmallVector<Operation *> ops;
    getOperation().walk([&](Operation *op) { ops.push_back(op); });
    DenseSet<Operation *> stops;
    for (Operation *op : llvm::reverse(ops)) {
      auto isStop = [&](Operation *user) { return stops.contains(user); };
      if (llvm::none_of(op->getUsers(), isStop) && moveSlicesAbove(op, rewriter) &&
          isa<ProductOpInterface, BlockDenseOp>(op))
        for (Value operand : op->getOperands())
          stops.insert(operand.getDefiningOp<SliceOp>());
    }
  }
};

} // namespace
