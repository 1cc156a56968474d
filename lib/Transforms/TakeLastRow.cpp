#include "mlir/Transforms/RegionUtils.h"
#include "quantc/Transforms/Passes.h"

namespace mlir::qc {
#define GEN_PASS_DEF_TAKELASTROWPASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// One of the value's users, if all are slices of the same one position. That is the last of an
/// axis, or the first of an open one, as an encoder's class token is.
static SliceOp findOnlySlice(Value value) {
  SliceOp found;
  for (Operation *user : value.getUsers()) {
    auto slice = dyn_cast<SliceOp>(user);
    if (!slice || getDims(slice)[slice.getAxis()] != 1 ||
        (found && (found.getAxis() != slice.getAxis() || found.getStart() != slice.getStart())))
      return {};
    found = slice;
  }
  if (!found)
    return {};
  Dim start = found.getStart().getValue(), size = getDims(value)[found.getAxis()];
  return start == size - 1 || (start == 0 && !size.getConstant()) ? found : SliceOp();
}

/// Before: qc.slice(op(%x, %y)), of one position
/// After:  op(qc.slice(%x), qc.slice(%y))
///
/// Exact, since the op computes that position from the same one of its operands. Returns the
/// position if the op has changed.
static std::optional<Dim> moveSlicesAbove(Operation *op, IRRewriter &rewriter) {
  SliceOp only = op->getNumResults() == 1 ? findOnlySlice(op->getResult(0)) : SliceOp();
  std::optional<AxisMap> map = only ? findAxisMap(op) : std::nullopt;
  if (!map || !map->isIndependent(only.getAxis()))
    return std::nullopt;
  Value result = op->getResult(0);
  int64_t axis = only.getAxis();
  Dim position = only.getStart().getValue();
  Dim size = getDims(result)[axis];
  SmallVector<std::pair<OpOperand *, int64_t>> sliced;
  for (OpOperand &use : op->getOpOperands()) {
    std::optional<int64_t> own = map->getOperandAxis(use.getOperandNumber(), axis);
    if (!own || getDims(use.get())[*own] == 1)
      continue;
    // Only a run knows whether a broadcast from another open size repeats anything.
    if (getDims(use.get())[*own] != size)
      return std::nullopt;
    sliced.emplace_back(&use, *own);
  }

  Location loc = result.user_begin()->getLoc();
  rewriter.setInsertionPoint(op);
  for (auto [use, own] : sliced)
    use->set(SliceOp::create(rewriter, loc, use->get(), own, position, Dim(1)));
  result.setType(withSize(result, axis, 1));
  for (Operation *slice : llvm::to_vector(result.getUsers()))
    rewriter.replaceOp(slice, result);
  return position;
}

namespace {

struct TakeLastRow final : qc::impl::TakeLastRowPassBase<TakeLastRow> {
  void runOnOperation() override {
    // A dead user would make an op's whole result seem needed.
    IRRewriter rewriter(&getContext());
    (void)runRegionDCE(rewriter, getOperation().getBody());

    // Users come before their producers in this order, so a slice keeps moving. One of the last
    // position stops once it has passed a product. A rewrite erases only ops that have been
    // visited.
    SmallVector<Operation *> ops;
    getOperation().walk([&](Operation *op) { ops.push_back(op); });
    DenseSet<Operation *> stops;
    for (Operation *op : llvm::reverse(ops)) {
      auto isStop = [&](Operation *user) { return stops.contains(user); };
      if (llvm::any_of(op->getUsers(), isStop))
        continue;
      std::optional<Dim> position = moveSlicesAbove(op, rewriter);
      if (position && *position != 0 && isa<ProductOpInterface, IndexedDenseOp, BlockDenseOp>(op))
        for (Value operand : op->getOperands())
          stops.insert(operand.getDefiningOp<SliceOp>());
    }
  }
};

} // namespace
