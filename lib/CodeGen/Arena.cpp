#include "Image.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

/// A small buffer that lives long must not hold a large slot, so sizes are matched to this factor.
static constexpr double kMaxSizeRatio = 4;

ArenaLayout codegen::planArena(ArrayRef<Step> steps, SizeTable &sizes,
                               const SymbolValues &likelySizes) {
  DenseMap<const Buffer *, const Step *> lastUse;
  for (const Step &step : steps)
    for (const Buffer *buffer : step.arguments)
      lastUse[buffer] = &step;

  ArenaLayout layout;
  std::vector<double> likelyBytes;
  // The latest is tried first, since it is the likeliest to be in the cache.
  SmallVector<unsigned> freeSlots;
  auto allocate = [&](const Buffer *buffer) -> unsigned {
    qc_size_id_t bytes = sizes.add(buffer->bytes);
    auto likely =
        static_cast<double>(std::max<int64_t>(evaluateDim(buffer->bytes, likelySizes), 1));
    auto found = llvm::find_if(freeSlots, [&](unsigned slot) {
      return likely < likelyBytes[slot] * kMaxSizeRatio &&
             likelyBytes[slot] < likely * kMaxSizeRatio;
    });
    if (found == freeSlots.end()) {
      layout.slotBytes.push_back(bytes);
      likelyBytes.push_back(likely);
      return likelyBytes.size() - 1;
    }
    unsigned slot = *found;
    freeSlots.erase(found);
    if (layout.slotBytes[slot] != bytes)
      layout.slotBytes[slot] = sizes.combine(QC_SIZE_MAX, layout.slotBytes[slot], bytes);
    likelyBytes[slot] = std::max(likelyBytes[slot], likely);
    return slot;
  };

  for (const Step &step : steps) {
    auto inArena = llvm::make_filter_range(
        step.arguments, [](const Buffer *buffer) { return buffer->place == Buffer::Place::Arena; });
    for (const Buffer *buffer : inArena)
      if (!layout.slotOf.contains(buffer))
        layout.slotOf[buffer] = allocate(buffer);
    for (const Buffer *buffer : inArena)
      if (lastUse[buffer] == &step)
        freeSlots.insert(freeSlots.begin(), layout.slotOf[buffer]);
  }
  return layout;
}
