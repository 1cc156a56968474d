#include "Stages.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "quantc/Emitter/Shuffles.h"
#include "quantc/Target/Target.h"
#include "quantc/abi.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qc;

/// In cycles. A chain up to kLongestWhole gains less from stages than their spills cost.
static constexpr int64_t kStageLatency = 36, kLongestWhole = 60;

/// Roughly, in cycles. Other ops are few, or take one cycle.
static int64_t getLatency(Operation *op) {
  if (op->getNumResults() != 1 || !isa<VectorType>(op->getResult(0).getType()))
    return 0;
  return TypeSwitch<Operation *, int64_t>(op)
      .Case<arith::DivFOp, math::SqrtOp>([](auto) { return 12; })
      .Case<math::FmaOp, arith::MulFOp, arith::SIToFPOp, math::RoundEvenOp, LLVM::CallIntrinsicOp>(
          [](auto) { return 4; })
      .Case<arith::AddFOp, arith::SubFOp, arith::SelectOp>([](auto) { return 2; })
      .Default(int64_t{0});
}

SmallVector<Stage> qc::cutIntoStages(llvm::iterator_range<Block::iterator> ops, int64_t most) {
  // The cycles from an op's start to the end of all ops.
  DenseMap<Operation *, int64_t> remaining;
  int64_t total = 0, ofWrites = 0, ofAccesses = 0;
  for (Operation &op : llvm::reverse(ops)) {
    bool reads = isa<LLVM::LoadOp>(op), writes = !reads && !isMemoryEffectFree(&op);
    int64_t cycles = writes ? ofAccesses : reads ? ofWrites : 0;
    for (Operation *user : op.getUsers())
      cycles = std::max(cycles, remaining.at(op.getBlock()->findAncestorOpInBlock(*user)));
    remaining[&op] = cycles += getLatency(&op);
    total = std::max(total, cycles);
    if (writes)
      ofWrites = cycles;
    if (reads || writes)
      ofAccesses = std::max(ofAccesses, cycles);
  }
  int64_t wanted = total > kLongestWhole ? llvm::divideCeilSigned(total, kStageLatency) : 1;
  int64_t count = std::max<int64_t>(std::min(wanted, most), 1);
  SmallVector<Stage> stages(count);
  for (Operation &op : ops)
    stages[(total - remaining.at(&op)) * count / (total + 1)].push_back(&op);
  return stages;
}

/// An empty `asm` that reads the floats in AVX-512's registers. LLVM can neither move nor drop it.
static void pin(Emitter &e, Value floats) {
  Emitter::Values registers;
  for (int64_t first = 0; first < cast<VectorType>(floats.getType()).getNumElements();
       first += kLanes)
    registers.push_back(takeLanes(e, floats, first, kLanes));
  std::string constraints = llvm::join(SmallVector<StringRef>(registers.size(), "v"), ",");
  LLVM::InlineAsmOp::create(e, TypeRange(), registers,
                            {e.getNamedAttr("asm_string", e.getStringAttr("")),
                             e.getNamedAttr("constraints", e.getStringAttr(constraints)),
                             e.getNamedAttr("has_side_effects", e.getUnitAttr())});
}

void qc::placeStage(Emitter &e, const Stage &stage) {
  Block *block = e.getInsertionBlock();
  for (Operation *op : stage)
    op->moveBefore(block, block->end());
  // An emulated target may run on a processor without those registers.
  if (!(e.getLibrary().getMachine().features & QC_FEATURE_AVX512))
    return;
  // The ops of later stages still lie before this one's.
  for (Operation *op : stage)
    if (getLatency(op) > 0 && getElementTypeOrSelf(op->getResult(0)).isF32() &&
        llvm::any_of(op->getUsers(), [&](Operation *user) {
          return block->findAncestorOpInBlock(*user)->isBeforeInBlock(op);
        }))
      pin(e, op->getResult(0));
}
