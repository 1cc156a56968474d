#include "ConstantLoads.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/Analysis/LoopInfo.h"
#include "llvm/Analysis/VectorUtils.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"

using namespace llvm;

static constexpr unsigned kRegisterLanes = 4;

/// The float in each lane of an operand that fills whole registers, or null. Zero is left alone,
/// since many instructions have a form for it.
static Constant *getRepeatedFloat(const Use &operand) {
  auto *type = dyn_cast<FixedVectorType>(operand->getType());
  auto *vector = dyn_cast<Constant>(operand);
  if (!vector || !type || !type->getElementType()->isFloatTy() ||
      type->getNumElements() % kRegisterLanes != 0 || vector->isZeroValue())
    return nullptr;
  return dyn_cast_if_present<ConstantFP>(vector->getSplatValue());
}

static bool isAddend(const Use &operand) {
  auto *call = dyn_cast<IntrinsicInst>(operand.getUser());
  return call && call->getIntrinsicID() == Intrinsic::fma && operand.getOperandNo() == 2;
}

static void loadConstants(Function &function) {
  SmallVector<Use *> uses;
  SetVector<Constant *> numbers;
  for (Instruction &instruction : instructions(function)) {
    if (!isa<BinaryOperator, IntrinsicInst>(instruction))
      continue;
    for (Use &operand : instruction.operands()) {
      if (Constant *number = getRepeatedFloat(operand)) {
        uses.push_back(&operand);
        numbers.insert(number);
      }
    }
  }
  if (uses.empty())
    return;

  auto registers = map_to_vector(numbers, [](Constant *number) {
    return ConstantVector::getSplat(ElementCount::getFixed(kRegisterLanes), number);
  });
  Type *oneRegister = registers.front()->getType();
  auto *tableType = ArrayType::get(oneRegister, registers.size());
  auto *table = new GlobalVariable(*function.getParent(), tableType, /*isConstant=*/true,
                                   GlobalValue::PrivateLinkage,
                                   ConstantArray::get(tableType, registers), "constants");
  DenseMap<Constant *, Value *> loadedAtEntry;
  for (Use *use : uses) {
    Constant *number = getRepeatedFloat(*use);
    auto load = [&](IRBuilder<> &builder) -> Value * {
      Value *address = builder.CreateConstInBoundsGEP1_64(oneRegister, table,
                                                          find(numbers, number) - numbers.begin());
      return builder.CreateLoad(oneRegister, address, /*isVolatile=*/true);
    };
    IRBuilder<> here(cast<Instruction>(use->getUser()));
    SmallVector<Value *> parts(cast<FixedVectorType>((*use)->getType())->getNumElements() /
                               kRegisterLanes);
    for (Value *&part : parts) {
      if (isAddend(*use)) {
        part = load(here);
        continue;
      }
      Value *&shared = loadedAtEntry[number];
      IRBuilder<> entry(&*function.getEntryBlock().getFirstNonPHIOrDbgOrAlloca());
      part = shared = shared ? shared : load(entry);
    }
    use->set(parts.size() == 1 ? parts.front() : concatenateVectors(here, parts));
  }
}

/// An addend from outside the loop would be copied in each iteration too, so it goes to the stack.
static void loadInvariantAddends(Function &function) {
  DominatorTree dominators(function);
  LoopInfo loops(dominators);
  for (Instruction &instruction : instructions(function)) {
    Loop *loop = loops.getLoopFor(instruction.getParent());
    for (Use &use : instruction.operands()) {
      auto *addend = dyn_cast<Instruction>(use);
      if (!loop || !addend || !isAddend(use) || loop->contains(addend) ||
          !addend->getType()->isVectorTy())
        continue;
      IRBuilder<> builder(&function.getEntryBlock().front());
      AllocaInst *slot = builder.CreateAlloca(addend->getType());
      slot->setAlignment(Align(kRegisterLanes * sizeof(float)));
      builder.SetInsertPoint(*addend->getInsertionPointAfterDef());
      builder.CreateAlignedStore(addend, slot, slot->getAlign());
      builder.SetInsertPoint(&instruction);
      use.set(builder.CreateAlignedLoad(addend->getType(), slot, slot->getAlign(),
                                        /*isVolatile=*/true));
    }
  }
}

void mlir::qc::codegen::loadFloatConstants(Module &module) {
  for (Function &function : module) {
    if (function.isDeclaration())
      continue;
    loadInvariantAddends(function);
    loadConstants(function);
  }
}
