#include "quantc/CodeGen/Legalize/Passes.h"
#include "quantc/Interpreter/Rewriting.h"

namespace mlir::qc {
#define GEN_PASS_DEF_UNROLLPOOLSPASS
#include "quantc/CodeGen/Legalize/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// Larger windows overlap so much that reducing one axis at a time saves more than it costs.
static constexpr int64_t kMaxTaps = 9;

/// The size of the windows whose maximum or sum the op takes. Zero if it does something else.
static int64_t getWindowSize(Operation *op) {
  auto window = isa_and_present<ReduceMaxOp, SumOp>(op)
                    ? op->getOperand(0).getDefiningOp<WindowOp>()
                    : nullptr;
  // Along the last axis, floats are not summed in order.
  if (!window || getAxis(op) != window.getAxis() + 1 || getAxis(op) == getRank(window) - 1)
    return 0;
  return getDims(window)[getAxis(op)].getConstant().value_or(0);
}

/// Whether the reduction's only user is a reshape that drops the reduced axis.
static bool dropsWindowAxis(Operation *op) {
  auto reshape = op->hasOneUse() ? dyn_cast<ReshapeOp>(*op->user_begin()) : nullptr;
  Dims kept = getDims(op->getResult(0));
  kept.erase(kept.begin() + getAxis(op));
  return reshape && getDims(reshape) == kept;
}

/// The reduction along the axis before, if it serves only this one and is of the same kind.
static Operation *findEarlierReduction(Operation *op) {
  Operation *window = op->getOperand(0).getDefiningOp();
  auto reshape = window->getOperand(0).getDefiningOp<ReshapeOp>();
  if (!reshape || !window->hasOneUse() || !reshape->hasOneUse())
    return nullptr;
  Operation *earlier = reshape.getInput().getDefiningOp();
  return getWindowSize(earlier) > 0 && earlier->getName() == op->getName() &&
                 dropsWindowAxis(earlier)
             ? earlier
             : nullptr;
}

/// Combines the taps of `pool`, whose first reduction is that of the last axis. Each earlier one is
/// repeated for each tap of the later ones, and `select` gives the part that such a tap reads.
static Value combineTaps(ImplicitLocOpBuilder &builder, ArrayRef<Operation *> pool,
                         function_ref<Value(Value)> select) {
  Operation *op = pool.front();
  auto window = op->getOperand(0).getDefiningOp<WindowOp>();
  Value total;
  for (int64_t position : llvm::seq(getWindowSize(op))) {
    auto takeTap = [&](Value windows) {
      return select(SliceOp::create(builder, windows, getAxis(op), position, Dim(1)));
    };
    auto takeFromEarlier = [&](Value earlier) {
      Value input = ReshapeOp::create(builder, earlier, getDims(window.getInput()));
      return takeTap(cloneMovement(builder, window, input));
    };
    Value tap = pool.size() == 1 ? takeTap(window)
                                 : combineTaps(builder, pool.drop_front(), takeFromEarlier);
    if (!total)
      total = tap;
    else if (isa<SumOp>(op))
      total = AddOp::create(builder, total, tap);
    else
      total = MaxOp::create(builder, total, tap);
  }
  return total;
}

namespace {

/// Before: qc.reduce_max(qc.window(qc.reduce_max(qc.window(%x))))
/// After:  qc.max(qc.max(%top_left, %bottom_left), qc.max(%top_right, %bottom_right))
struct UnrollPools final : qc::impl::UnrollPoolsPassBase<UnrollPools> {
  void runOnOperation() override {
    SmallVector<Operation *> reductions;
    getOperation().walk([&](Operation *op) {
      if (getWindowSize(op) > 0 && getWindowSize(op) <= kMaxTaps)
        reductions.push_back(op);
    });
    // The last axis comes first, and takes in the earlier ones. The next clean-up drops those.
    DenseSet<Operation *> taken;
    for (Operation *op : llvm::reverse(reductions)) {
      SmallVector<Operation *> pool;
      int64_t taps = 1;
      for (Operation *next = op;
           next && getWindowSize(next) <= kMaxTaps / taps && taken.insert(next).second;
           next = findEarlierReduction(next)) {
        pool.push_back(next);
        taps *= getWindowSize(next);
      }
      if (!pool.empty())
        unroll(pool);
    }
  }

  static void unroll(ArrayRef<Operation *> pool) {
    Operation *op = pool.front();
    // A reshape of the total would come between it and the ops that follow, so each tap gets it.
    Operation *last = dropsWindowAxis(op) ? *op->user_begin() : op;
    ImplicitLocOpBuilder builder(op->getLoc(), op);
    Value total = combineTaps(builder, pool, [&](Value tap) {
      return last == op ? tap : cloneMovement(builder, last, tap);
    });
    // A sum starts from zero, and so is never the negative zero.
    if (Type element = getElementTypeOrSelf(total); isa<SumOp>(op) && isReal(element))
      total = AddOp::create(builder, total, createScalar(builder, op->getLoc(), element, 0));
    last->getResult(0).replaceAllUsesWith(total);
  }
};

} // namespace
