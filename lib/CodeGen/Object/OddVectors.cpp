#include "OddVectors.h"

#include "llvm/Analysis/VectorUtils.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Module.h"

using namespace llvm;

static bool isOdd(const Value &value) {
  auto *type = dyn_cast<FixedVectorType>(value.getType());
  return type && !isPowerOf2_32(type->getNumElements());
}

static unsigned countLanes(const Value &vector) {
  return cast<FixedVectorType>(vector.getType())->getNumElements();
}

static Value *pad(Value *vector, Instruction *before) {
  unsigned lanes = countLanes(*vector);
  return IRBuilder<>(before).CreateShuffleVector(
      vector, createSequentialMask(0, lanes, bit_ceil(lanes) - lanes));
}

static Value *unpad(Value *padded, unsigned lanes, Instruction *before) {
  return IRBuilder<>(before).CreateShuffleVector(padded, createSequentialMask(0, lanes, 0));
}

/// Replaces a phi, such as a loop's running total, with a padded one.
static void padPhi(PHINode &phi) {
  unsigned lanes = countLanes(phi);
  PHINode *padded = IRBuilder<>(&phi).CreatePHI(
      FixedVectorType::get(phi.getType()->getScalarType(), bit_ceil(lanes)),
      phi.getNumIncomingValues());
  // A block that is listed twice must give the same value.
  SmallDenseMap<BasicBlock *, Value *> incoming;
  for (auto [value, block] : zip_equal(phi.incoming_values(), phi.blocks())) {
    Value *&wide = incoming[block];
    if (!wide)
      wide = pad(value, block->getTerminator());
    padded->addIncoming(wide, block);
  }
  phi.replaceAllUsesWith(unpad(padded, lanes, &*phi.getParent()->getFirstInsertionPt()));
  phi.eraseFromParent();
}

static void padUses(Instruction &vector) {
  Value *padded = nullptr;
  for (Use &use : make_early_inc_range(vector.uses())) {
    auto *user = cast<Instruction>(use.getUser());
    if (user->getParent() == vector.getParent())
      continue;
    if (!padded)
      padded = pad(&vector, vector.getNextNode());
    use.set(unpad(padded, countLanes(vector), user));
  }
}

void mlir::qc::codegen::padOddVectors(Module &module) {
  for (Function &function : module) {
    for (Instruction &instruction : make_early_inc_range(instructions(function)))
      if (isa<PHINode>(instruction) && isOdd(instruction))
        padPhi(cast<PHINode>(instruction));
    for (Instruction &instruction : make_early_inc_range(instructions(function)))
      if (isOdd(instruction))
        padUses(instruction);
  }
}
