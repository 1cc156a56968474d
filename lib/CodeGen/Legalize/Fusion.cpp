#include "Fusion.h"

#include <map>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

/// An epilogue has its lanes along the channels. Where an image has only a few, a kernel of its own
/// does better, with the lanes along the pixels.
static bool givesFewChannels(Operation *op) {
  constexpr int64_t kImageRank = 4, kFewChannels = 4;
  return isa<DenseOp>(op) && getRank(op->getResult(0)) >= kImageRank &&
         (kFewChannels - getDims(op->getResult(0)).back()).isKnownNonNegative();
}

bool codegen::takesEpilogue(Operation *op) {
  if (givesFewChannels(op))
    return false;
  return isa<ProductOpInterface, IndexedDenseOp, BlockDenseOp, SoftmaxOp, LayerNormOp, GatherOp>(
      op);
}

bool codegen::canCompute(OpOperand &use) {
  Operation *user = use.getOwner();
  if (user->getBlock() != use.get().getParentBlock())
    return false;
  if (isa<SoftmaxOp, LayerNormOp, RunningSumOp, FindOp>(user) || user->hasTrait<Reduction>())
    return true;
  bool isIndices = isa<GatherOp>(user) && use.getOperandNumber() == 1;
  return (user->hasTrait<Pointwise>() || isIndices) &&
         getDims(user->getResult(0)) == getDims(use.get());
}

static bool isFusible(Operation *op) {
  return op->hasTrait<Pointwise>() && llvm::all_of(op->getUses(), canCompute);
}

/// Whether the op subtracts a smaller tensor, such as a mean, from one that is in memory anyway.
static bool centersStoredValues(Operation *op) {
  auto difference = dyn_cast<SubOp>(op);
  return difference && getDims(difference.getRhs()) != getDims(difference) &&
         (difference.getLhs().getDefiningOp<DequantizeOp>() || !difference.getLhs().hasOneUse());
}

/// Whether the op scales and shifts what was dequantized, as qc-fold-rescaling leaves it.
static bool rescalesBytes(Operation *op) {
  return isa<MulAddOp>(op) && op->getOperand(0).getDefiningOp<DequantizeOp>() &&
         getRank(op->getOperand(1)) == 0 && getRank(op->getOperand(2)) == 0;
}

/// Whether repeating the op in each user costs less than storing its result.
static bool isCheap(Operation *op) {
  return isa<DequantizeOp, IotaOp, SizesOp>(op) ||
         (isa<CastOp>(op) && getElementTypeOrSelf(op->getOperand(0)).isInteger()) ||
         centersStoredValues(op) || rescalesBytes(op) ||
         (isa<XorOp>(op) && getRank(op->getOperand(1)) == 0);
}

/// The anchor and its epilogue, in order. Its descendants join one by one, in the order of the
/// block, until one cannot. The result is the longest start of that list in which only the last op
/// is used from outside, since only that one is stored:
///
///     %0 = qc.dense ...        can end the list
///     %1 = qc.exp %0           cannot, since %2 still needs %0
///     %2 = qc.mul %0, %1       can
///     %3 = qc.quantize %2      can, and is the last that does
///     %4 = qc.dequantize %3    joins, but is cheaper to repeat in its users than to store
///     %5 = qc.dense %3, ...    cannot join
///
/// `rootOf` holds the ops that other anchors have taken.
static SmallVector<Operation *> findEpilogue(Operation *anchor,
                                             const DenseMap<Operation *, Operation *> &rootOf) {
  auto inOrder = [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); };
  // Each op that is yet to join, with its uses of those that have.
  std::map<Operation *, SmallVector<OpOperand *>, decltype(inOrder)> waiting(inOrder);
  SmallVector<Operation *> members;
  size_t best = 1;
  int64_t openUses = 0;
  for (Operation *op = anchor;;) {
    members.push_back(op);
    if (openUses == 0 && !(isCheap(op) && isFusible(op)))
      best = members.size();
    for (OpOperand &use : op->getUses()) {
      waiting[op->getBlock()->findAncestorOpInBlock(*use.getOwner())].push_back(&use);
      ++openUses;
    }
    if (waiting.empty() || members.size() == kMaxFusedOps)
      break;
    auto next = waiting.extract(waiting.begin());
    op = next.key();
    if (!op->hasTrait<Pointwise>() || rootOf.contains(op) ||
        !llvm::all_of(next.mapped(), [](OpOperand *use) { return canCompute(*use); }))
      break;
    openUses -= static_cast<int64_t>(next.mapped().size());
  }
  members.truncate(best);
  return members;
}

DenseSet<Operation *> codegen::findFusedOps(Block &block) {
  // The op that stores the result of each op's kernel; null if several kernels repeat the op.
  DenseMap<Operation *, Operation *> rootOf;
  // Where two anchors meet, the later one's kernel is called when both results exist.
  for (Operation &op : llvm::reverse(block)) {
    if (!takesEpilogue(&op))
      continue;
    SmallVector<Operation *> members = findEpilogue(&op, rootOf);
    for (Operation *member : members)
      rootOf[member] = members.back();
  }

  DenseSet<Operation *> fused;
  DenseMap<Operation *, size_t> distanceFromRoot;
  for (Operation &op : llvm::reverse(block)) {
    if (!rootOf.contains(&op)) {
      Operation *root = &op;
      size_t distance = 0;
      for (Operation *user : op.getUsers())
        distance = std::max(distance, distanceFromRoot.lookup(user) + 1);
      if (isFusible(&op) && !op.use_empty() && distance < kMaxFusedOps) {
        auto roots = llvm::map_to_vector(op.getUsers(), [&](Operation *u) { return rootOf[u]; });
        if (roots.front() && llvm::all_equal(roots))
          root = roots.front();
        else if (isCheap(&op))
          root = nullptr;
      }
      rootOf[&op] = root;
      distanceFromRoot[&op] = root == &op ? 0 : distance;
    }
    if (rootOf[&op] != &op)
      fused.insert(&op);
  }
  return fused;
}
