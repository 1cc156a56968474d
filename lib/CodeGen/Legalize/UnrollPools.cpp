#include "quantc/CodeGen/Legalize/Passes.h"

namespace mlir::qc {
#define GEN_PASS_DEF_UNROLLPOOLSPASS
#include "quantc/CodeGen/Legalize/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// Larger windows overlap so much that reducing one axis at a time saves more than it costs.
static constexpr int64_t kMaxTaps = 8;

/// The size of the windows whose maximum the op takes. Zero if it does something else.
static int64_t getWindowSize(Operation *op) {
  auto maximum = dyn_cast_if_present<ReduceMaxOp>(op);
  auto window = maximum ? maximum.getInput().getDefiningOp<WindowOp>() : nullptr;
  if (!window || maximum.getAxis() != window.getAxis() + 1)
    return 0;
  return getDims(window)[maximum.getAxis()].getConstant().value_or(0);
}

/// The reduction along the axis before, and then the views that lead from it to this one.
static SmallVector<Operation *> findEarlierReduction(ReduceMaxOp op) {
  Operation *window = op.getInput().getDefiningOp();
  auto reshape = window->getOperand(0).getDefiningOp<ReshapeOp>();
  if (!reshape || !reshape->hasOneUse() || !reshape.getInput().hasOneUse() ||
      getWindowSize(reshape.getInput().getDefiningOp()) == 0)
    return {};
  return {reshape.getInput().getDefiningOp(), reshape, window};
}

/// Views of the pool's input, whose pointwise maximum is the op's result. There are at most `limit`
/// of them, which must be enough for the op's own axis.
static SmallVector<Value> createTaps(OpBuilder &builder, ReduceMaxOp op, int64_t limit) {
  int64_t size = getWindowSize(op);
  SmallVector<Value> windows = {op.getInput()};
  SmallVector<Operation *> earlier = findEarlierReduction(op);
  if (!earlier.empty() && getWindowSize(earlier.front()) <= limit / size) {
    windows = createTaps(builder, cast<ReduceMaxOp>(earlier.front()), limit / size);
    for (Value &tap : windows) {
      for (Operation *view : llvm::drop_begin(earlier)) {
        Operation *copy = builder.clone(*view);
        copy->setOperand(0, tap);
        tap = copy->getResult(0);
      }
    }
  }
  SmallVector<Value> taps;
  for (Value each : windows)
    for (int64_t position : llvm::seq(size))
      taps.push_back(SliceOp::create(builder, op.getLoc(), each, op.getAxis(), position, Dim(1)));
  return taps;
}

namespace {

/// Before: qc.reduce_max(qc.window(qc.reduce_max(qc.window(%x))))
/// After:  qc.max(qc.max(qc.max(%top_left, %top_right), %bottom_left), %bottom_right)
struct UnrollPools final : qc::impl::UnrollPoolsPassBase<UnrollPools> {
  void runOnOperation() override {
    SmallVector<ReduceMaxOp> pools;
    getOperation().walk([&](ReduceMaxOp op) {
      if (getWindowSize(op) > 0 && getWindowSize(op) <= kMaxTaps)
        pools.push_back(op);
    });
    // The last axis comes first, and takes in the earlier ones. What that leaves unused is dropped
    // by the next clean-up.
    for (ReduceMaxOp op : llvm::reverse(pools)) {
      OpBuilder builder(op);
      SmallVector<Value> taps = createTaps(builder, op, kMaxTaps);
      Value maximum = taps.front();
      for (Value tap : llvm::drop_begin(taps))
        maximum = MaxOp::create(builder, op.getLoc(), maximum, tap);
      op.replaceAllUsesWith(maximum);
    }
  }
};

} // namespace
