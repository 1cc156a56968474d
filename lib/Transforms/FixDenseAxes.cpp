#include "quantc/Transforms/Passes.h"

namespace mlir::qc {
#define GEN_PASS_DEF_FIXDENSEAXESPASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

static bool comesFromProduct(Value value) {
  Operation *op = value.getDefiningOp();
  while (isa_and_present<BiasAddOp, RequantizeOp>(op))
    op = op->getOperand(0).getDefiningOp();
  return isa_and_present<ProductOpInterface>(op);
}

/// Moves the op's axis to the last one, if it is absent or 1 and the op follows a product.
template <typename ChannelOp>
static void fixAxis(ChannelOp op, Value perChannel) {
  if (getRank(perChannel) == 1 && op.getAxis().value_or(1) == 1 &&
      comesFromProduct(op.getInput()) && getDims(perChannel).back() == getDims(op).back())
    op.setAxis(getRank(op) - 1);
}

namespace {

struct FixDenseAxes final : qc::impl::FixDenseAxesPassBase<FixDenseAxes> {
  void runOnOperation() override {
    getOperation().walk([](BiasAddOp op) { fixAxis(op, op.getBias()); });
    getOperation().walk([](RequantizeOp op) { fixAxis(op, op.getScale()); });
  }
};

} // namespace
