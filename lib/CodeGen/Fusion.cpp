// Decides which values are stored. A kernel stores one value, so kernels never depend on each other
// in a cycle.

#include "Plan.h"

#include <map>

using namespace mlir;
using namespace mlir::qc;

/// A kernel's expression is walked recursively, so a longer chain is cut into several kernels.
static constexpr size_t kMaxChain = 256;

/// Whether the op leads a loop nest in which pointwise ops can follow it.
static bool isAnchor(Operation *op) {
  return isa<DenseOp, BatchMatmulOp, SoftmaxOp, LayerNormOp, GatherOp>(op);
}

/// Whether the user's kernel can compute the operand, point by point, instead of loading it.
static bool canCompute(OpOperand &use) {
  Operation *user = use.getOwner();
  if (isa<SoftmaxOp, LayerNormOp, RunningSumOp>(user) || user->hasTrait<Reduction>())
    return true;
  bool isIndices = isa<GatherOp>(user) && use.getOperandNumber() == 1;
  return (user->hasTrait<Pointwise>() || isIndices) &&
         getDims(user->getResult(0)) == getDims(use.get());
}

static bool isFusible(Operation *op) {
  return op->hasTrait<Pointwise>() && llvm::all_of(op->getUses(), canCompute);
}

/// Whether repeating the op in each user costs less than storing its result.
static bool isCheap(Operation *op) {
  return isa<DequantizeOp, IotaOp, SizesOp>(op) ||
         (isa<CastOp>(op) && getElementTypeOrSelf(op->getOperand(0)).isInteger()) ||
         (isa<SubOp>(op) && op->getOperand(0).getDefiningOp<DequantizeOp>() &&
          getDims(op->getOperand(1)) != getDims(op->getResult(0))) ||
         (isa<XorOp>(op) && getRank(op->getOperand(1)) == 0);
}

/// The anchor and the longest run of its unclaimed descendants from which only the last escapes.
static SmallVector<Operation *> findEpilogue(Operation *anchor,
                                             const DenseMap<Operation *, Operation *> &rootOf) {
  auto inOrder = [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); };
  // Each op that is yet to join, with its uses of those that have.
  std::map<Operation *, SmallVector<OpOperand *>, decltype(inOrder)> waiting(inOrder);
  SmallVector<Operation *> run;
  size_t best = 1;
  int64_t openUses = 0;
  for (Operation *op = anchor;;) {
    run.push_back(op);
    if (openUses == 0 && !(isCheap(op) && isFusible(op)))
      best = run.size();
    for (OpOperand &use : op->getUses()) {
      waiting[use.getOwner()].push_back(&use);
      ++openUses;
    }
    if (waiting.empty() || run.size() == kMaxChain)
      break;
    auto next = waiting.extract(waiting.begin());
    op = next.key();
    if (!op->hasTrait<Pointwise>() || rootOf.contains(op) ||
        !llvm::all_of(next.mapped(), [](OpOperand *use) { return canCompute(*use); }))
      break;
    openUses -= static_cast<int64_t>(next.mapped().size());
  }
  run.truncate(best);
  return run;
}

DenseSet<Operation *> codegen::findFusedOps(func::FuncOp function) {
  // The op that stores the result of each op's kernel; null if several kernels repeat the op.
  DenseMap<Operation *, Operation *> rootOf;
  // Where two anchors meet, the later one's kernel runs when both results exist.
  for (Operation &op : llvm::reverse(function.front())) {
    if (!isAnchor(&op))
      continue;
    SmallVector<Operation *> run = findEpilogue(&op, rootOf);
    for (Operation *member : run)
      rootOf[member] = run.back();
  }

  DenseSet<Operation *> fused;
  DenseMap<Operation *, size_t> distanceFromRoot;
  for (Operation &op : llvm::reverse(function.front())) {
    if (!rootOf.contains(&op)) {
      Operation *root = &op;
      size_t distance = 0;
      for (Operation *user : op.getUsers())
        distance = std::max(distance, distanceFromRoot.lookup(user) + 1);
      if (isFusible(&op) && !op.use_empty() && distance < kMaxChain) {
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
