#include "OddVectors.h"

#include "llvm/Analysis/VectorUtils.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Module.h"

using namespace llvm;

static void padIfOdd(Instruction &vector) {
  auto *type = dyn_cast<FixedVectorType>(vector.getType());
  if (!type || isPowerOf2_32(type->getNumElements()) || isa<PHINode>(vector))
    return;
  unsigned lanes = type->getNumElements();
  Value *padded = nullptr;
  for (Use &use : make_early_inc_range(vector.uses())) {
    auto *user = cast<Instruction>(use.getUser());
    if (user->getParent() == vector.getParent() || isa<PHINode>(user))
      continue;
    if (!padded)
      padded = IRBuilder<>(vector.getNextNode())
                   .CreateShuffleVector(&vector,
                                        createSequentialMask(0, lanes, bit_ceil(lanes) - lanes));
    use.set(IRBuilder<>(user).CreateShuffleVector(padded, createSequentialMask(0, lanes, 0)));
  }
}

void mlir::qc::codegen::padOddVectors(Module &module) {
  for (Function &function : module)
    for (Instruction &instruction : make_early_inc_range(instructions(function)))
      padIfOdd(instruction);
}
