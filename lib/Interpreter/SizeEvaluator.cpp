#include "quantc/Interpreter/SizeEvaluator.h"

#include "quantc/Interpreter/Interpreter.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qc;

static constexpr int64_t kMaxSizeElements = 64;
/// Repeated products of sums would otherwise grow without bound.
static constexpr size_t kMaxSizeText = 1024;

static bool mayHoldSizes(Value value) {
  auto type = cast<RankedTensorType>(value.getType());
  Type element = type.getElementType();
  return (element.isSignlessInteger(64) || element.isSignlessInteger(32) || element.isInteger(1)) &&
         product(getDims(type)).getConstant().value_or(INT64_MAX) <= kMaxSizeElements &&
         type.hasStaticShape();
}

static std::optional<Dim> compare(Predicate predicate, const Dim &lhs, const Dim &rhs,
                                  const std::set<Dim> &axisSizes) {
  auto isAtLeast = [&](const Dim &a, const Dim &b) {
    return (a - b).isKnownNonNegative() || (axisSizes.count(a) && (0 - b).isKnownNonNegative());
  };
  auto isAbove = [&](const Dim &a, const Dim &b) { return isAtLeast(a, b + 1); };
  if (predicate == Predicate::Less || predicate == Predicate::LessOrEqual) {
    bool holds = predicate == Predicate::Less ? isAbove(rhs, lhs) : isAtLeast(rhs, lhs);
    bool fails = predicate == Predicate::Less ? isAtLeast(lhs, rhs) : isAbove(lhs, rhs);
    return holds || fails ? std::optional<Dim>(holds ? 1 : 0) : std::nullopt;
  }
  if (lhs != rhs && !isAbove(lhs, rhs) && !isAbove(rhs, lhs))
    return std::nullopt;
  return Dim((lhs == rhs) == (predicate == Predicate::Equal) ? 1 : 0);
}

static std::optional<Dim> combine(Operation *op, ArrayRef<Dim> x, const std::set<Dim> &axisSizes) {
  using Result = std::optional<Dim>;
  return TypeSwitch<Operation *, Result>(op)
      .Case([&](NegOp) { return 0 - x[0]; })
      .Case([&](AbsOp) { return Dim::max(x[0], 0 - x[0]); })
      .Case([&](AddOp) { return x[0] + x[1]; })
      .Case([&](SubOp) { return x[0] - x[1]; })
      .Case([&](MulOp) { return x[0] * x[1]; })
      .Case<AndOp, OrOp, XorOp>([&](auto logic) -> Result {
        if (!logic.getType().getElementType().isInteger(1))
          return std::nullopt;
        Dim both = x[0] * x[1];
        return isa<AndOp>(op) ? both : x[0] + x[1] - both * (isa<OrOp>(op) ? 1 : 2);
      })
      .Case([&](MinOp) { return Dim::min(x[0], x[1]); })
      .Case([&](MaxOp) { return Dim::max(x[0], x[1]); })
      .Case([&](DivOp) -> Result {
        if (!x[1].isKnownNonNegative())
          return std::nullopt;
        // The op truncates toward zero.
        return Dim::floorDiv(Dim::max(x[0], 0), x[1]) - Dim::floorDiv(Dim::max(0 - x[0], 0), x[1]);
      })
      .Case([&](CompareOp comparison) {
        return compare(comparison.getPredicate(), x[0], x[1], axisSizes);
      })
      .Case([&](SelectOp) { return x[0] * x[1] + (1 - x[0]) * x[2]; })
      .Case([&](CastOp cast) {
        return cast.getType().getElementType().isInteger(1)
                   ? compare(Predicate::NotEqual, x[0], 0, axisSizes)
                   : x[0];
      })
      .Default(Result());
}

/// A tensor of consecutive positions in a list of sizes, so that the interpreter can move them.
static Tensor numberElements(Value value, size_t first) {
  Tensor positions(getElementTypeOrSelf(value).isInteger(1)
                       ? IntegerType::get(value.getContext(), 64)
                       : getElementTypeOrSelf(value),
                   cast<ShapedType>(value.getType()).getShape());
  for (int64_t i = 0; i < positions.size(); ++i)
    positions.setInt(i, static_cast<int64_t>(first) + i);
  return positions;
}

static std::optional<Dims> evaluatePointwise(Operation *op, ArrayRef<Tensor> positions,
                                             ArrayRef<Dim> pool, const std::set<Dim> &axisSizes) {
  auto type = cast<ShapedType>(op->getResult(0).getType());
  auto expanded = llvm::map_to_vector<2>(
      positions, [&](const Tensor &operand) { return operand.broadcast(type.getShape()); });
  Dims result;
  for (int64_t i = 0; i < type.getNumElements(); ++i) {
    std::optional<Dim> element = combine(
        op, llvm::map_to_vector(expanded, [&](const Tensor &from) { return pool[from.getInt(i)]; }),
        axisSizes);
    if (!element || element->str().size() > kMaxSizeText ||
        (type.getElementType().isInteger(32) &&
         !llvm::isInt<32>(element->getConstant().value_or(0))))
      return std::nullopt;
    result.push_back(*element);
  }
  return result;
}

/// Handles a reduction of a whole list.
static std::optional<Dims> evaluateReduction(Operation *op, std::optional<Dims> list) {
  if (!list || list->empty() || getRank(op->getResult(0)) != 1)
    return std::nullopt;
  Dim total = list->pop_back_val();
  for (const Dim &size : *list) {
    if (isa<ReduceMinOp, ReduceMaxOp>(op))
      total = (isa<ReduceMinOp>(op) ? Dim::min : Dim::max)(total, size);
    else
      total = isa<SumOp>(op) ? total + size : total * size;
    if (total.str().size() > kMaxSizeText)
      return std::nullopt;
  }
  return Dims{total};
}

std::optional<Dims> SizeEvaluator::evaluateOp(Operation *op) {
  if (auto sizes = dyn_cast<SizesOp>(op))
    return sizes.getValues().toDims();
  if (op->hasTrait<Reduction>())
    return evaluateReduction(op, evaluate(op->getOperand(0)));
  bool moves =
      isa<ReshapeOp, BroadcastOp, TransposeOp, SliceOp, ConcatOp, GatherOp>(op) && isFoldable(op) &&
      !(isa<ConcatOp, GatherOp>(op) && getElementTypeOrSelf(op->getResult(0)).isInteger(1));
  if (!moves && !op->hasTrait<Broadcasts>())
    return std::nullopt;

  Dims pool;
  SmallVector<Tensor> positions;
  for (Value operand : op->getOperands()) {
    std::optional<Dims> elements = evaluate(operand);
    if (!elements)
      return std::nullopt;
    positions.push_back(numberElements(operand, pool.size()));
    pool.append(*elements);
  }
  if (!moves)
    return evaluatePointwise(op, positions, pool, axisSizes);

  if (isa<GatherOp>(op)) {
    Tensor &indices = positions[1];
    for (int64_t i = 0; i < indices.size(); ++i) {
      std::optional<int64_t> index = pool[indices.getInt(i)].getConstant();
      if (!index)
        return std::nullopt;
      indices.setInt(i, *index);
    }
  }
  std::optional<Tensor> moved = llvm::expectedToOptional(qc::evaluateOp(op, positions));
  if (!moved)
    return std::nullopt;
  return llvm::map_to_vector<4>(llvm::seq(moved->size()),
                                [&](int64_t i) { return pool[moved->getInt(i)]; });
}

static Dims toDims(const Tensor &tensor) {
  return llvm::map_to_vector<4>(llvm::seq(tensor.size()),
                                [&](int64_t i) { return Dim(tensor.getInt(i)); });
}

void SizeEvaluator::substitute(const Dim::Atom &atom, const Dim &value) {
  known.clear();
  for (const Dim &size : std::exchange(axisSizes, {}))
    axisSizes.insert(size.substitute(atom, value));
}

void SizeEvaluator::assume(Value value, const Tensor &elements) {
  if (mayHoldSizes(value))
    assumed[value] = toDims(elements);
}

std::optional<Dims> SizeEvaluator::evaluate(Value value) {
  if (auto found = assumed.find(value); found != assumed.end())
    return found->second;
  if (auto found = known.find(value); found != known.end())
    return found->second;
  std::optional<Dims> result;
  if (Operation *op = value.getDefiningOp(); op && mayHoldSizes(value)) {
    if (std::optional<Tensor> constant = evaluateConstant(value))
      result = toDims(*constant);
    else
      result = evaluateOp(op);
  }
  return known[value] = result;
}
