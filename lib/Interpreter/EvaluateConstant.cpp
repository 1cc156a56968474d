// Evaluation at compile time.

#include "quantc/Interpreter/Interpreter.h"

using namespace mlir;
using namespace mlir::qc;

/// A folded result may have this many elements more than its operands together.
static constexpr int64_t kMaxGrownElements = 4096;
/// The limit for a result that is larger than each operand. Repeated concats would otherwise grow
/// without bound.
static constexpr int64_t kMaxJoinedBytes = int64_t{1} << 26;

static int64_t countElements(Value value) {
  return product(getDims(value)).getConstant().value_or(INT64_MAX);
}

bool qc::isFoldable(Operation *op) {
  if (isa<ConstantOp>(op))
    return true;
  if (isa<SeedOp>(op) || !isa_and_present<QCDialect>(op->getDialect()) || !isMemoryEffectFree(op) ||
      op->getNumResults() != 1 || hasOpenSize(op) || !hasResolvedAxis(op))
    return false;
  if (isa<SizesOp>(op))
    return true;
  if (isa<TopKOp>(op) && countElements(op->getResult(0)) > countElements(op->getOperand(0)))
    return false;

  int64_t count = countElements(op->getResult(0));
  if (count > kMaxJoinedBytes / getByteWidth(getElementTypeOrSelf(op->getResult(0))))
    return llvm::any_of(op->getOperands(), [&](Value v) { return countElements(v) >= count; });
  Dim budget = kMaxGrownElements;
  for (Value operand : op->getOperands())
    budget = budget + countElements(operand);
  return (budget - count).isKnownNonNegative();
}

std::optional<Tensor> qc::evaluateConstant(Value value) {
  DenseMap<Value, Tensor> known;
  SmallVector<Value> pending = {value};
  while (!pending.empty()) {
    Operation *op = pending.back().getDefiningOp();
    if (!op || !isFoldable(op))
      return std::nullopt;
    auto missing = llvm::find_if(op->getOperands(), [&](Value v) { return !known.contains(v); });
    if (missing != op->operand_end()) {
      pending.push_back(*missing);
      continue;
    }
    auto operands = llvm::map_to_vector<2>(op->getOperands(), [&](Value v) { return known[v]; });
    std::optional<Tensor> result = llvm::expectedToOptional(evaluateOp(op, operands));
    if (!result)
      return std::nullopt;
    known[pending.pop_back_val()] = *result;
  }
  return known[value];
}

std::optional<double> qc::evaluateScalar(Value value) {
  if (countElements(value) != 1)
    return std::nullopt;
  std::optional<Tensor> tensor = evaluateConstant(value);
  return tensor ? std::optional(tensor->getNumber(0)) : std::nullopt;
}
