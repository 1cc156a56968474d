#include "quantc/CodeGen/Plan/Passes.h"
#include "quantc/Dialect/Generation.h"
#include "quantc/Interpreter/Interpreter.h"

namespace mlir::qc {
#define GEN_PASS_DEF_ASSIGNSLOTSPASS
#include "quantc/CodeGen/Plan/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

static SymbolValues getLikelySizes(plan::SignatureOp signature) {
  SymbolValues sizes = {{kRunsSymbol.str(), 1}, {kBatchTokensSymbol.str(), kUsualLength}};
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

/// The first and the last op that need a buffer, counted in the order of the plan's text.
struct Lifetime {
  plan::AllocOp alloc;
  int64_t likelyBytes, first, last;
};

class Lifetimes {
public:
  explicit Lifetimes(const SymbolValues &likelySizes) : likelySizes(likelySizes) {}

  /// A buffer that a branch or a loop uses lives through all of it.
  void measure(Block &block) {
    DenseMap<plan::AllocOp, size_t> known;
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block))) {
      SetVector<plan::AllocOp> allocs = getUsedAllocs(*op);
      ++now;
      for (plan::AllocOp alloc : allocs)
        if (known.try_emplace(alloc, all.size()).second)
          start(alloc, op);
      if (isa<plan::IfOp, plan::WhileOp, plan::RaggedLoopOp, plan::BatchLoopOp>(op))
        for (Region &region : op->getRegions())
          measure(region.front());
      for (plan::AllocOp alloc : allocs)
        all[known[alloc]].last = now;
    }
  }

  std::vector<Lifetime> all;

private:
  /// A buffer in a region is allocated late even if its size is not late, since a run that skips
  /// the region may have sizes for which that one is invalid.
  void start(plan::AllocOp alloc, Operation *firstUser) {
    bool isLate = alloc.getLate() || !isa<plan::VariantOp>(alloc->getParentOp());
    Dim bytes = alloc.getBytes().getValue().substitute([&](const Dim::Atom &atom) {
      bool isUnknown = atom.kind == Dim::Atom::Kind::Symbol && !likelySizes.count(atom.name);
      isLate |= isUnknown;
      return isUnknown ? std::optional<Dim>(kUsualLength) : std::nullopt;
    });
    alloc.setLate(isLate);
    all.push_back({alloc, evaluateDim(bytes, likelySizes), now, now});
    // The op may replace the slot's memory, which an earlier buffer can need until here.
    if (isLate)
      alloc->moveBefore(firstUser);
  }

  const SymbolValues &likelySizes;
  int64_t now = 0;
};

class Slots {
public:
  /// The first slot that is free for the whole lifetime, or else a new one.
  unsigned take(const Lifetime &lifetime) {
    auto *free = llvm::find_if(busy, [&](const Spans &spans) {
      auto next = spans.lower_bound(lifetime.first);
      return next == spans.end() || next->second > lifetime.last;
    });
    if (free == busy.end())
      free = &busy.emplace_back();
    free->emplace(lifetime.last, lifetime.first);
    return free - busy.begin();
  }

private:
  /// Maps the end of each lifetime in a slot to its start.
  using Spans = std::map<int64_t, int64_t>;
  SmallVector<Spans> busy;
};

struct AssignSlots final : qc::impl::AssignSlotsPassBase<AssignSlots> {
  void runOnOperation() override {
    plan::SignatureOp signature = plan::getSignature(getOperation());
    if (!signature)
      return signalPassFailure();
    SymbolValues likelySizes = getLikelySizes(signature);
    for (plan::VariantOp variant : getOperation().getOps<plan::VariantOp>()) {
      Lifetimes lifetimes(likelySizes);
      lifetimes.measure(*variant.getBody());
      std::multimap<int64_t, Lifetime, std::greater<>> largestFirst;
      for (const Lifetime &lifetime : lifetimes.all)
        largestFirst.emplace(lifetime.likelyBytes, lifetime);
      Slots slots, lateSlots;
      for (Lifetime &lifetime : llvm::make_second_range(largestFirst))
        lifetime.alloc.setSlot((lifetime.alloc.getLate() ? lateSlots : slots).take(lifetime));
    }
  }
};

} // namespace
