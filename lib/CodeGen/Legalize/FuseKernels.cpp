#include "Fusion.h"
#include "mlir/IR/IRMapping.h"
#include "quantc/CodeGen/Legalize/Passes.h"
#include "quantc/Interpreter/HalfWeights.h"

namespace mlir::qc {
#define GEN_PASS_DEF_FUSEKERNELSPASS
#include "quantc/CodeGen/Legalize/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

/// Whether the op needs a loop nest of its own, or a part in one. The others only say where
/// elements go.
static bool computes(Operation *op) {
  return op->getNumResults() > 0 && op->getNumRegions() == 0 && !isStateOp(op) && !isWidening(op) &&
         !isa<ConstantOp, ViewOpInterface, PadOp, ConcatOp, ScatterOp>(op);
}

/// Replaces the root with a kernel. The fused ops that it needs are copied, since a cheap one may
/// be part of several kernels.
static void outline(Operation *root, const DenseSet<Operation *> &fused) {
  SetVector<Operation *> members;
  members.insert(root);
  for (size_t next = 0; next < members.size(); ++next)
    for (Value operand : members[next]->getOperands())
      if (fused.contains(operand.getDefiningOp()))
        members.insert(operand.getDefiningOp());
  SmallVector<Operation *> inOrder(members.getArrayRef());
  llvm::sort(inOrder, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });

  OpBuilder builder(root);
  auto kernel = KernelOp::create(builder, root->getLoc(), root->getResultTypes());
  builder.createBlock(&kernel.getRegion());
  IRMapping mapping;
  for (Operation *member : inOrder)
    builder.clone(*member, mapping);
  YieldOp::create(builder, root->getLoc(), mapping.lookup(root)->getResults());
  root->replaceAllUsesWith(kernel);
  root->erase();
}

static bool isPointwise(Operation &op) { return op.hasTrait<Pointwise>() || isa<ValueRangeOp>(op); }

/// Whether each point of the kernel computes one element of each result. Only then can more
/// pointwise ops be appended.
static bool endsInPointwiseOps(KernelOp kernel) {
  return llvm::all_of(kernel.getBody()->without_terminator(),
                      [](Operation &op) { return isPointwise(op) || takesEpilogue(&op); });
}

/// Moves the body of `consumer` to the end of `producer`'s. The kernel that takes their place, at
/// the producer's, has those of their results that are still used.
static void merge(KernelOp producer, KernelOp consumer) {
  for (auto [result, inner] : llvm::zip_equal(producer.getResults(), producer.getYielded()))
    result.replaceUsesWithIf(inner,
                             [&](OpOperand &use) { return consumer->isAncestor(use.getOwner()); });
  SmallVector<Value> outer, yielded;
  for (KernelOp part : {producer, consumer}) {
    for (auto [result, inner] : llvm::zip_equal(part.getResults(), part.getYielded())) {
      if (!result.use_empty()) {
        outer.push_back(result);
        yielded.push_back(inner);
      }
    }
  }

  Location loc = consumer.getLoc();
  OpBuilder builder(producer);
  auto merged = KernelOp::create(builder, loc, ValueRange(outer).getTypes());
  Block *body = builder.createBlock(&merged.getRegion());
  for (KernelOp part : {producer, consumer}) {
    part.getBody()->getTerminator()->erase();
    body->getOperations().splice(body->end(), part.getBody()->getOperations());
  }
  YieldOp::create(builder, loc, yielded);
  for (auto [old, result] : llvm::zip_equal(outer, merged.getResults()))
    old.replaceAllUsesWith(result);
  consumer.erase();
  producer.erase();
}

/// The kernel that can track this range while it computes the elements, if there is one. The range
/// then reads that kernel's result directly, since the order of the elements plays no part.
static KernelOp findRangeProducer(KernelOp kernel) {
  auto range = dyn_cast<ValueRangeOp>(kernel.getBody()->front());
  if (!range)
    return {};
  Value source = range.getInput();
  while (isRearrangement(source.getDefiningOp()))
    source = source.getDefiningOp()->getOperand(0);
  auto producer = source.getDefiningOp<KernelOp>();
  if (!producer || producer->getBlock() != kernel->getBlock() || !endsInPointwiseOps(producer) ||
      producer.getYielded()[cast<OpResult>(source).getResultNumber()].getDefiningOp<ValueRangeOp>())
    return {};
  Value unused = range.getInput();
  range.getInputMutable().assign(source);
  while (unused != source && unused.use_empty()) {
    Operation *view = unused.getDefiningOp();
    unused = view->getOperand(0);
    view->erase();
  }
  return producer;
}

/// The kernel just before, if this one is pointwise over its results and can join it. A kernel that
/// lies further up is not joined, since the new result would then take memory for longer.
static KernelOp findPointwiseProducer(KernelOp kernel) {
  Operation *previous = kernel->getPrevNode();
  while (isa_and_present<ConstantOp, ViewOpInterface>(previous) || isWidening(previous))
    previous = previous->getPrevNode();
  auto producer = dyn_cast_if_present<KernelOp>(previous);
  if (!producer || !endsInPointwiseOps(producer) ||
      llvm::range_size(*producer.getBody()) + llvm::range_size(*kernel.getBody()) > kMaxFusedOps)
    return {};

  bool readsProducer = false;
  for (Operation &op : kernel.getBody()->without_terminator()) {
    if (!op.hasTrait<Pointwise>())
      return {};
    for (OpOperand &use : op.getOpOperands()) {
      Operation *source = use.get().getDefiningOp();
      if (source == producer) {
        Value inner = producer.getYielded()[cast<OpResult>(use.get()).getResultNumber()];
        if (getDims(op.getResult(0)) != getDims(inner) || inner.getDefiningOp<ValueRangeOp>())
          return {};
        readsProducer = true;
      } else if (source && source->getBlock() == producer->getBlock() &&
                 producer->isBeforeInBlock(source)) {
        return {};
      }
    }
  }
  return readsProducer ? producer : nullptr;
}

namespace {

struct FuseKernels final : qc::impl::FuseKernelsPassBase<FuseKernels> {
  void runOnOperation() override {
    SmallVector<Block *> blocks;
    getOperation().walk([&](Block *block) {
      if (!isa<KernelOp>(block->getParentOp()))
        blocks.push_back(block);
    });
    for (Block *block : blocks)
      fuse(*block);
  }

  void fuse(Block &block) {
    DenseSet<Operation *> fused = findFusedOps(block);
    for (Operation &op : llvm::make_early_inc_range(block))
      if (computes(&op) && !fused.contains(&op))
        outline(&op, fused);
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
      if (fused.contains(&op))
        op.erase();

    for (KernelOp kernel : llvm::to_vector(block.getOps<KernelOp>())) {
      KernelOp producer = findRangeProducer(kernel);
      if (!producer)
        producer = findPointwiseProducer(kernel);
      if (producer)
        merge(producer, kernel);
    }
  }
};

} // namespace
