// Sizes that depend on values, and sizes that are equal only in one place.

#include "quantc/Builder/Composer.h"
#include "quantc/Interpreter/Interpreter.h"

using namespace mlir;
using namespace mlir::qc;

static constexpr int64_t kMaxListLength = 2 * kMaxRank;

Dim Composer::bindSize(Value scalar, StringRef label) {
  Dim symbol = builder.makeLateSymbol(label);
  BindSizeOp::create(builder, loc, getAtom(symbol).name, cast(reshape(scalar, {}), getI64Type()));
  return symbol;
}

static bool isShortList(Value value) {
  Type element = getElementTypeOrSelf(value);
  return (element.isSignlessInteger(32) || element.isSignlessInteger(64)) &&
         cast<ShapedType>(value.getType()).hasStaticShape() &&
         product(getDims(value)).getConstant() <= kMaxListLength;
}

/// The innermost branch around the insertion point, unless the value is defined in it.
static Block *findBranchInside(Value value, OpBuilder &builder) {
  for (Block *block = builder.getInsertionBlock(); block && block != value.getParentBlock();
       block = block->getParentOp()->getBlock())
    if (isa<IfOp>(block->getParentOp()))
      return block;
  return nullptr;
}

/// Computes a small tensor that follows from constants and fixed sizes, by ops that have no
/// formula. A quantizer may have rounded the floats on the way from one size to another. `budget`
/// counts the ops that may still be visited.
static std::optional<Tensor> evaluateFixed(Value value, SizeEvaluator &sizes, int &budget) {
  Operation *op = value.getDefiningOp();
  if (!op || --budget < 0 || !cast<ShapedType>(value.getType()).hasStaticShape() ||
      product(getDims(value)).getConstant() > kMaxListLength)
    return std::nullopt;
  if (std::optional<Dims> list = isShortList(value) ? sizes.evaluate(value) : std::nullopt) {
    Tensor numbers(getElementTypeOrSelf(value), cast<ShapedType>(value.getType()).getShape());
    for (auto [index, size] : llvm::enumerate(*list)) {
      if (!size.getConstant())
        return std::nullopt;
      numbers.setInt(static_cast<int64_t>(index), *size.getConstant());
    }
    return numbers;
  }
  if (!isFoldable(op))
    return std::nullopt;
  SmallVector<Tensor> operands;
  for (Value operand : op->getOperands()) {
    std::optional<Tensor> known = evaluateFixed(operand, sizes, budget);
    if (!known)
      return std::nullopt;
    operands.push_back(*known);
  }
  return llvm::expectedToOptional(evaluateOp(op, operands));
}

/// Binds late symbols for the elements of `list` that are no formulas yet. It first goes back to
/// the ops where the integers come from data, so that the shape `[1, n, 64]` gets one late size and
/// not three. The symbols are bound where the integers are computed, so that all later nodes share
/// them. Only a branch binds its own, since it may be there to keep out an integer whose formulas
/// would overflow.
void Composer::bindElements(Value list, int depth) {
  constexpr int kMaxDepth = 32, kMaxFixedOps = 256;
  Operation *op = list.getDefiningOp();
  if (!builder.sizes.evaluate(list) && op && depth < kMaxDepth &&
      (isa<ViewOpInterface, ConcatOp>(op) || op->hasTrait<Broadcasts>()) && !mayWrap(op) &&
      llvm::all_of(op->getOperands(), isShortList))
    for (Value operand : op->getOperands())
      bindElements(operand, depth + 1);
  if (builder.sizes.evaluate(list))
    return;
  int budget = kMaxFixedOps;
  if (std::optional<Tensor> fixed = evaluateFixed(list, builder.sizes, budget)) {
    auto elements = llvm::map_to_vector(llvm::seq(fixed->size()),
                                        [&](int64_t index) { return Dim(fixed->getInt(index)); });
    return builder.sizes.assumeSizes(list, elements, /*onlyInRegion=*/false);
  }

  OpBuilder::InsertionGuard guard(builder);
  Block *branch = findBranchInside(list, builder);
  if (branch)
    builder.setInsertionPointToStart(branch);
  else
    builder.setInsertionPointAfterValue(list);
  Dim count = product(getDims(list));
  Expr all(*this, cast(reshape(list, count), getI64Type()));
  // A symbol is never negative, so each integer is the difference of two symbols. INT64_MIN cannot
  // be negated, but as a slice's bound it means the same as the next number.
  Value above = max(all, 0), below = -max(min(all, 0), all.with(sizeScalar(-INT64_MAX)));
  Dims elements;
  for (int64_t index : llvm::seq(count.getConstant().value_or(0))) {
    Dim plus = bindSize(create<SliceOp>(above, 0, Dim(index), Dim(1)), "given");
    elements.push_back(plus - bindSize(create<SliceOp>(below, 0, Dim(index), Dim(1)), "negated"));
  }
  builder.sizes.assumeSizes(list, elements, /*onlyInRegion=*/branch != nullptr);
}

std::optional<Dims> Composer::readSizes(Value list) {
  if (isShortList(list))
    bindElements(list, 0);
  return builder.sizes.evaluate(list);
}

static void requireSame(OpBuilder &builder, Location loc, const Dim &lhs, const Dim &rhs) {
  std::string message = lhs.getLabel() == rhs.getLabel()
                            ? "two sizes named " + lhs.getLabel() + " must be equal"
                            : lhs.getLabel() + " must equal " + rhs.getLabel();
  for (const Dim &margin : {lhs - rhs, rhs - lhs})
    RequireOp::create(builder, loc, DimAttr::get(loc.getContext(), margin), message);
}

Value Composer::conform(Value value, ArrayRef<Dim> dims) {
  for (auto [axis, size] : llvm::enumerate(dims)) {
    Dim own = getDims(value)[axis];
    if (!builder.isLocal(own, size))
      hasFailed = hasFailed || failed(builder.unify(loc, own, size));
    else if (own != size &&
             check(!(own - size).getConstant(), "expected the shape " + formatDims(dims) +
                                                    ", got " + formatDims(getDims(value))))
      requireSame(builder, loc, own, size);
  }
  auto wanted = llvm::map_to_vector<4>(dims, [&](const Dim &size) { return builder.update(size); });
  return hasFailed || getDims(value) == wanted ? value : reshape(value, wanted);
}

/// Unifies two sizes in this node's ops alone. A `qc.require` checks that they are equal, and
/// reshapes give the operands the substituted sizes.
LogicalResult Composer::unifyLocally(const Dim &lhs, const Dim &rhs) {
  auto solution = builder.solveLocally(loc, lhs, rhs);
  if (failed(solution) || !*solution)
    return solution;
  const std::function<Dim(const Dim &)> &substitute = *solution;
  for (auto &[left, right] : equalities)
    std::tie(left, right) =
        std::pair(substitute(builder.update(left)), substitute(builder.update(right)));

  SetVector<Operation *> ops;
  for (Operation *op : getNewOps())
    op->walk<WalkOrder::PreOrder>([&](Operation *inner) { ops.insert(inner); });
  DenseSet<Block *> checked;
  for (Operation *op : ops) {
    OpBuilder before(op);
    auto checkOnce = [&] {
      if (checked.insert(op->getBlock()).second)
        requireSame(before, loc, builder.update(lhs), builder.update(rhs));
    };
    for (OpOperand &operand : op->getOpOperands()) {
      Dims dims = llvm::map_to_vector<4>(getDims(operand.get()), substitute);
      if (dims != getDims(operand.get())) {
        checkOnce();
        operand.set(ReshapeOp::create(before, loc, operand.get(), dims));
      }
    }
    if (substituteSizes(op, substitute))
      checkOnce();
    restoreOutputSizeFormula(op);
  }
  if (!checked.contains(block))
    requireSame(builder, loc, builder.update(lhs), builder.update(rhs));
  return success();
}
