#include "NestBuilder.h"
#include "quantc/CodeGen/Plan/Passes.h"
#include "quantc/Target/BlockTile.h"
#include "quantc/Target/Target.h"

namespace mlir::qc {
#define GEN_PASS_DEF_PACKDEPTHWISEPASS
#include "quantc/CodeGen/Plan/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

/// From floats `[line][tap][channel]` to bytes `[group][tap][channel][line in group]`.
static Tensor groupLines(const Tensor &weights, const plan::LineGroups &groups, Type word) {
  int64_t lineElements = weights.size() / groups.lines;
  Tensor packed(word, {groups.count * lineElements});
  MutableArrayRef<char> bytes = packed.getMutableBytes();
  for (int64_t index : llvm::seq(weights.size())) {
    int64_t line = index / lineElements;
    int64_t position = line / groups.size * lineElements + index % lineElements;
    bytes[position * plan::LineGroups::kMostPacked + line % groups.size] =
        static_cast<char>(static_cast<int>(weights.getFloat(index)));
  }
  return packed;
}

static void pack(plan::DepthwiseOp op) {
  Access place = Access::of(op.getWeights());
  auto source = place.buffer.getDefiningOp<plan::WeightsOp>();
  plan::LineGroups groups(op, plan::LineGroups::kMostPacked);
  if (!source || place.offset != 0 || !place.element.isF32() || groups.size == 1 ||
      !op.getInput().getType().getElement().isUnsignedInteger(8))
    return;
  Tensor weights = Tensor::fromAttr(source.getValue());
  // Less their zero points, they may need nine bits.
  if (!weights.allOf([](double weight) { return weight >= INT8_MIN && weight <= INT8_MAX; }))
    return;
  ImplicitLocOpBuilder outer(op.getLoc(), op.getParentOp()), inner(op.getLoc(), op);
  Access packed =
      placeInWeights(outer, groupLines(weights, groups, outer.getI32Type()).toAttr("taps"));
  Operation *old = op.getWeights().getDefiningOp();
  op.getWeightsMutable().assign(plan::ViewOp::create(inner, packed.with(place)));
  if (old->use_empty())
    old->erase();
}

namespace {

struct PackDepthwise final : qc::impl::PackDepthwisePassBase<PackDepthwise> {
  void runOnOperation() override {
    const Target *target = getTargetOf(getOperation());
    if (!target)
      return signalPassFailure();
    if (!target->codeDot->takesWholeBytes)
      return;
    for (plan::DepthwiseOp op : collectOps<plan::DepthwiseOp>(getOperation()))
      pack(op);
    eraseUnusedBuffers(getOperation());
  }
};

} // namespace
