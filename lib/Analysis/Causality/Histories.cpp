#include "Histories.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::qc;

namespace {

/// Walks from a value up to its sources.
struct Walk {
  void skipTransposes(bool areShared) {
    while (auto transpose = value.getDefiningOp<TransposeOp>()) {
      if (!areShared && !value.hasOneUse())
        return;
      if (!areShared)
        passed.push_back(transpose);
      axes = applyPermutation(axes, invertPermutationVector(transpose.getPerm()));
      value = transpose.getInput();
    }
  }

  /// Goes on to the first operand, if the value comes from an `Op` and has no other use.
  template <typename Op>
  Op pass() {
    auto op = value.hasOneUse() ? value.getDefiningOp<Op>() : nullptr;
    if (op) {
      passed.push_back(op);
      value = op->getOperand(0);
    }
    return op;
  }

  Value value;
  /// For each axis of the value, the state's axis that it becomes.
  SmallVector<int64_t> axes;
  SmallVector<Operation *> passed;
};

} // namespace

causality::Histories::Histories(func::FuncOp generator) {
  for (StateUpdateOp update : generator.getOps<StateUpdateOp>()) {
    Value state = update.getState();
    Walk walk = {update.getValues(), llvm::to_vector(llvm::seq(getRank(state))), {update}};
    walk.skipTransposes(/*areShared=*/false);
    if (!update->use_empty() || !state.hasNUses(2))
      continue;
    auto finishAtState = [&] {
      walk.skipTransposes(/*areShared=*/false);
      if (!walk.pass<StateReadOp>() || walk.value != state || !isIdentityPermutation(walk.axes))
        return false;
      bookkeeping.insert_range(walk.passed);
      bookkeeping.insert(state.getDefiningOp());
      return true;
    };
    if (auto attention = walk.value.getDefiningOp<LinearAttentionOp>();
        attention && walk.value == attention.getFinalState() && walk.value.hasOneUse()) {
      walk.value = attention.getState();
      if (finishAtState())
        recurrences.insert(attention);
      continue;
    }
    auto last = walk.pass<SliceOp>();
    if (!last || last.getStep() != 1)
      continue;
    int64_t axis = walk.axes[last.getAxis()];
    Dim kept = getDims(last)[last.getAxis()];
    if (!kept.getConstant() ||
        last.getStart().getValue() + kept != getDims(walk.value)[last.getAxis()])
      continue;
    walk.skipTransposes(/*areShared=*/true);
    auto concat = walk.value.getDefiningOp<ConcatOp>();
    if (!concat || concat.getInputs().size() != 2 || walk.axes[concat.getAxis()] != axis)
      continue;
    walk.value = concat.getInputs().front();
    if (finishAtState())
      concats.insert(concat);
  }
}
