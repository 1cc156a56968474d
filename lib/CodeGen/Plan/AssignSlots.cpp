#include "quantc/CodeGen/Plan/Passes.h"
#include "quantc/Interpreter/Interpreter.h"

namespace mlir::qc {
#define GEN_PASS_DEF_ASSIGNSLOTSPASS
#include "quantc/CodeGen/Plan/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// A small buffer that lives long must not hold a large slot, so sizes are matched to this factor.
static constexpr double kMaxSizeRatio = 4;

static SymbolValues getLikelySizes(plan::SignatureOp signature) {
  SymbolValues sizes;
  for (auto size : signature.getOps<plan::InputSizeOp>())
    sizes[size.getSymbol().str()] = size.getLikely();
  for (auto size : signature.getOps<plan::BroadcastSizeOp>())
    sizes[size.getSymbol().str()] = size.getLikely();
  return sizes;
}

/// The buffers of the op's own block that it, or any op in it, uses.
static SetVector<plan::AllocOp> getUsedAllocs(Operation &op) {
  SetVector<plan::AllocOp> allocs;
  op.walk([&](Operation *inner) {
    for (Value operand : inner->getOperands())
      if (auto alloc = operand.getDefiningOp<plan::AllocOp>();
          alloc && alloc->getBlock() == op.getBlock())
        allocs.insert(alloc);
  });
  return allocs;
}

namespace {

class Slots {
public:
  /// A free slot of about this size, or else a new one.
  unsigned take(int64_t likelyBytes) {
    auto bytes = static_cast<double>(std::max<int64_t>(likelyBytes, 1));
    auto *found = llvm::find_if(available, [&](unsigned slot) {
      return bytes < sizes[slot] * kMaxSizeRatio && sizes[slot] < bytes * kMaxSizeRatio;
    });
    if (found == available.end()) {
      sizes.push_back(bytes);
      return sizes.size() - 1;
    }
    unsigned slot = *found;
    available.erase(found);
    sizes[slot] = std::max(sizes[slot], bytes);
    return slot;
  }

  /// The latest is tried first, since it is the likeliest to be in the cache.
  void release(unsigned slot) { available.insert(available.begin(), slot); }

private:
  std::vector<double> sizes;
  SmallVector<unsigned> available;
};

class Assigner {
public:
  explicit Assigner(const SymbolValues &likelySizes) : likelySizes(likelySizes) {}

  void assign(Block &block) {
    DenseMap<plan::AllocOp, Operation *> firstUser, lastUser;
    for (Operation &op : block) {
      for (plan::AllocOp alloc : getUsedAllocs(op)) {
        firstUser.try_emplace(alloc, &op);
        lastUser[alloc] = &op;
      }
    }
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block))) {
      SetVector<plan::AllocOp> allocs = getUsedAllocs(*op);
      for (plan::AllocOp alloc : allocs)
        if (firstUser[alloc] == op)
          start(alloc, op);
      if (isa<plan::IfOp, plan::WhileOp>(op))
        for (Region &region : op->getRegions())
          assign(region.front());
      for (plan::AllocOp alloc : allocs)
        if (lastUser[alloc] == op)
          getSlots(alloc).release(*alloc.getSlot());
    }
  }

private:
  Slots &getSlots(plan::AllocOp alloc) { return alloc.getLate() ? lateSlots : slots; }

  /// In a region, even a size without a late symbol may be one that no run reaches.
  void start(plan::AllocOp alloc, Operation *firstUser) {
    bool isLate = alloc.getLate() || !isa<plan::VariantOp>(alloc->getParentOp());
    Dim bytes = alloc.getBytes().getValue().substitute([&](const Dim::Atom &atom) {
      bool isUnknown = atom.kind == Dim::Atom::Kind::Symbol && !likelySizes.count(atom.name);
      isLate |= isUnknown;
      return isUnknown ? std::optional<Dim>(kUsualLength) : std::nullopt;
    });
    alloc.setLate(isLate);
    alloc.setSlot(getSlots(alloc).take(evaluateDim(bytes, likelySizes)));
    // The op may replace the slot's memory, which an earlier buffer can need until here.
    if (isLate)
      alloc->moveBefore(firstUser);
  }

  const SymbolValues &likelySizes;
  Slots slots, lateSlots;
};

struct AssignSlots final : qc::impl::AssignSlotsPassBase<AssignSlots> {
  void runOnOperation() override {
    plan::SignatureOp signature = plan::getSignature(getOperation());
    if (!signature)
      return signalPassFailure();
    SymbolValues likelySizes = getLikelySizes(signature);
    for (plan::VariantOp variant : getOperation().getOps<plan::VariantOp>())
      Assigner(likelySizes).assign(*variant.getBody());
  }
};

} // namespace
