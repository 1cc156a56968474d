#include "Work.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

/// An anchor that multiplies nothing, such as a softmax, counts as this many more pointwise ops.
static constexpr int64_t kAnchorOps = 3;

/// A nest's loads are among its pointwise ops, so no input bytes are counted. Weights count only if
/// they are packed. Others are taken to be cached in any kernel too small to share between threads.
static Work<Dim> countWork(plan::NestOp nest) {
  Work<Dim> work;
  Dim points = product(nest.getDims());
  if (auto chain = dyn_cast<plan::LineChainOp>(nest->getParentOp()))
    points = points * chain.getImages().getValue() * chain.getLines().getValue();
  for (plan::TiledProductOp op : nest.getOps<plan::TiledProductOp>()) {
    Dim depth = op.getLength().getValue() * product(op.getSegments().toDims());
    work.multiplyAdds = points * depth;
    work.isFloat = op.getLhs().getType().getElement().isF32();
    if (plan::PackedAttr packed = op.getPackedAttr()) {
      work.isFloat = !packed.getInteger();
      work.weightBytes = Dim::floorDiv(nest.getDims().back() * depth * packed.getBits(), 8);
    }
    if (std::optional<int64_t> matrices = op.getMatrices())
      work.weightBytes = work.weightBytes *
                         Dim::min(product(ArrayRef<Dim>(nest.getDims()).drop_back()), *matrices);
  }
  // Winograd's algorithm counts as the direct convolution that it replaces.
  for (plan::WinogradOp op : nest.getOps<plan::WinogradOp>()) {
    work.multiplyAdds = points * op.getChannels() * 9;
    work.isFloat = op.getPanels().getType().getElement().isF32();
  }
  for (plan::DepthwiseOp op : nest.getOps<plan::DepthwiseOp>()) {
    work.multiplyAdds = points * product(op.getWindow().toDims()) * op.getGroup();
    work.isFloat = op.getWeights().getType().getElement().isF32();
    work.isDepthwise = true;
  }
  // Each element of the state is decayed, recalled, updated and read.
  if (!nest.getOps<plan::LinearAttentionOp>().empty()) {
    work.multiplyAdds = points * 4;
    work.isFloat = true;
    return work;
  }
  bool hasOtherAnchor = nest.getAnchor() && work.multiplyAdds == 0;
  work.pointwiseOps = points * (nest.countComputations() + (hasOtherAnchor ? kAnchorOps : 0));
  return work;
}

static bool multipliesInt16(plan::NestOp nest) {
  auto hasInt16Panels = [](auto op) { return op.getPanels().getType().getElement().isInteger(16); };
  return llvm::any_of(nest.getOps<plan::TiledProductOp>(), hasInt16Panels) ||
         llvm::any_of(nest.getOps<plan::WinogradOp>(), hasInt16Panels);
}

KernelWork KernelWork::of(plan::KernelOp kernel, const Rates &rates) {
  KernelWork total;
  kernel.walk([&](plan::NestOp nest) {
    if (!nest.getOps<plan::FindKeysOp>().empty())
      return;
    Work<Dim> work = countWork(nest);
    // Skipped keys count too, since only a run knows them.
    for (Dim *count : {&work.multiplyAdds, &work.pointwiseOps})
      *count = plan::withAllKeys(nest, *count);
    total.cycles = total.cycles + Dim::floorDiv(estimateTime(work, rates), rates.unitsPerCycle);
    Dim &macs = work.isFloat            ? total.floatMacs
                : multipliesInt16(nest) ? total.int16Macs
                                        : total.int8Macs;
    if (!work.isDepthwise)
      macs = macs + work.multiplyAdds;
  });
  return total;
}
