#include "OneLaneStores.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/PatternMatch.h"

using namespace llvm;
using namespace llvm::PatternMatch;

/// An undefined lane counts as disabled, as it does in LLVM's faulty rewrite.
static SmallVector<unsigned> getEnabledLanes(const Constant &mask) {
  unsigned lanes = cast<FixedVectorType>(mask.getType())->getNumElements();
  return filter_to_vector(
      seq(lanes), [&](unsigned lane) { return mask.getAggregateElement(lane)->isOneValue(); });
}

static void scalarizeIfOneLane(Instruction &store) {
  Value *vector = nullptr, *start = nullptr;
  Constant *mask = nullptr;
  if (!match(&store, m_MaskedStore(m_Value(vector), m_Value(start), m_ImmConstant(mask))))
    return;
  SmallVector<unsigned> lanes = getEnabledLanes(*mask);
  if (lanes.size() != 1)
    return;
  IRBuilder<> builder(&store);
  Value *element = builder.CreateExtractElement(vector, lanes.front());
  Value *address = builder.CreateConstGEP1_64(element->getType(), start, lanes.front());
  builder.CreateAlignedStore(element, address, Align(1));
  store.eraseFromParent();
}

void mlir::qc::codegen::scalarizeOneLaneStores(Module &module) {
  for (Function &function : module)
    for (Instruction &instruction : make_early_inc_range(instructions(function)))
      scalarizeIfOneLane(instruction);
}
