#include "quantc/Interpreter/SizeEvaluator.h"

#include "FloatSizes.h"
#include "quantc/Interpreter/Interpreter.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qc;

static constexpr int64_t kMaxSizeElements = 64;
/// Repeated products of sums would otherwise grow without bound.
static constexpr size_t kMaxSizeText = 1024;

static bool mayHoldSizes(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  if (!type)
    return false;
  Type element = type.getElementType();
  return (element.isSignlessInteger(64) || element.isSignlessInteger(32) || element.isInteger(1) ||
          isReal(element)) &&
         product(getDims(type)).getConstant().value_or(INT64_MAX) <= kMaxSizeElements &&
         type.hasStaticShape();
}

bool qc::mayWrap(Operation *op) {
  Value result = op->getResult(0);
  bool isNarrow = getElementTypeOrSelf(result).isInteger(32);
  return product(getDims(result)) == 1 &&
         (isa<MulOp>(op) || (isNarrow && isa<AddOp, SubOp, CastOp>(op)));
}

Dim qc::floorQuotient(const Dim &a, const Dim &b) {
  // A quotient that rounds up gets the form of Dim::ceilDiv, so that the two compare equal.
  int64_t divisor = b.getConstant().value_or(0);
  Dim::Terms terms = a.getTerms();
  auto subtracts = [&](const auto &term) {
    return !term.first.empty() && term.second < 0 && term.second % divisor != 0;
  };
  auto adds = [&](const auto &term) {
    return !term.first.empty() && term.second > 0 && term.second % divisor != 0;
  };
  if (divisor > 1 && llvm::any_of(terms, subtracts) && llvm::none_of(terms, adds))
    return 0 - Dim::ceilDiv(0 - a, divisor);
  return Dim::floorDiv(a, b);
}

/// Takes the largest quotient, minimum or maximum that is a term of its own, replaces it with a
/// bound, and tries again.
bool SizeEvaluator::isNonNegative(const Dim &dim, int depth) const {
  constexpr int kMaxDepth = 6;
  if (dim.isKnownNonNegative() ||
      llvm::any_of(scopes, [&](const Facts &each) { return each.axisSizes.count(dim); }))
    return true;
  std::optional<Dim::Atom> largest;
  int64_t factor = 0;
  for (const auto &[monomial, coefficient] : dim.getTerms()) {
    // A coefficient that saturates would prove anything.
    if (!llvm::isInt<40>(coefficient))
      return false;
    if (monomial.size() == 1 && monomial[0].kind != Dim::Atom::Kind::Symbol &&
        (!largest || Dim(*largest).countFactors() < Dim(monomial[0]).countFactors()))
      largest = monomial[0], factor = coefficient;
  }
  if (!largest || depth == kMaxDepth)
    return false;
  Dim rest = dim - Dim(*largest) * factor;
  if (largest->kind == Dim::Atom::Kind::FloorDiv) {
    // divisor * quotient lies in [dividend - slack, dividend], and a whole number above -1 is not
    // negative.
    int64_t divisor = largest->rhs->getConstant().value_or(0), slack = divisor - 1;
    return divisor > 0 &&
           isNonNegative(rest * divisor + (*largest->lhs - (factor > 0 ? slack : 0)) * factor +
                             slack,
                         depth + 1);
  }
  auto holdsFor = [&](const Dim &operand) {
    return isNonNegative(rest + operand * factor, depth + 1);
  };
  if ((largest->kind == Dim::Atom::Kind::Min) == (factor > 0))
    return holdsFor(*largest->lhs) && holdsFor(*largest->rhs);
  return holdsFor(*largest->lhs) || holdsFor(*largest->rhs);
}

Dim SizeEvaluator::min(const Dim &a, const Dim &b) const {
  return isNonNegative(a - b) ? b : isNonNegative(b - a) ? a : Dim::min(a, b);
}

Dim SizeEvaluator::max(const Dim &a, const Dim &b) const {
  return isNonNegative(a - b) ? a : isNonNegative(b - a) ? b : Dim::max(a, b);
}

Dim SizeEvaluator::isLess(const Dim &a, const Dim &b) const {
  auto isAtLeast = [&](const Dim &high, const Dim &low) {
    return isNonNegative(high - low) || (isNonNegative(high) && isNonNegative(0 - low));
  };
  return isAtLeast(a, b) ? 0 : isAtLeast(b, a + 1) ? 1 : Dim::min(max(b - a, 0), 1);
}

Dim SizeEvaluator::truncatedQuotient(const Dim &a, const Dim &b) const {
  // The divisor is split into its positive and its negative part. One of them is zero, and a
  // division by zero gives zero.
  auto divideBy = [&](const Dim &divisor) {
    return Dim::floorDiv(max(a, 0), divisor) - Dim::floorDiv(max(0 - a, 0), divisor);
  };
  return divideBy(max(b, 0)) - divideBy(max(0 - b, 0));
}

static Dim compare(Predicate predicate, const Dim &lhs, const Dim &rhs,
                   const SizeEvaluator &sizes) {
  if (predicate == Predicate::Less || predicate == Predicate::LessOrEqual)
    return predicate == Predicate::Less ? sizes.isLess(lhs, rhs) : 1 - sizes.isLess(rhs, lhs);
  Dim below = sizes.isLess(lhs, rhs), above = sizes.isLess(rhs, lhs);
  Dim differs = below == 1 || above == 1 ? 1 : below + above;
  return predicate == Predicate::Equal ? 1 - differs : differs;
}

std::optional<Dim> SizeEvaluator::combineIntegers(Operation *op, ArrayRef<Dim> x) const {
  using Result = std::optional<Dim>;
  return TypeSwitch<Operation *, Result>(op)
      .Case([&](NegOp) { return 0 - x[0]; })
      .Case([&](AbsOp) { return max(x[0], 0 - x[0]); })
      .Case([&](AddOp) { return x[0] + x[1]; })
      .Case([&](SubOp) { return x[0] - x[1]; })
      .Case([&](MulOp) { return x[0] * x[1]; })
      .Case<AndOp, OrOp, XorOp>([&](auto logic) -> Result {
        if (!logic.getType().getElementType().isInteger(1))
          return std::nullopt;
        Dim both = x[0] * x[1];
        return isa<AndOp>(op) ? both : x[0] + x[1] - both * (isa<OrOp>(op) ? 1 : 2);
      })
      .Case([&](MinOp) { return min(x[0], x[1]); })
      .Case([&](MaxOp) { return max(x[0], x[1]); })
      .Case([&](DivOp) { return truncatedQuotient(x[0], x[1]); })
      .Case([&](CompareOp comparison) {
        return compare(comparison.getPredicate(), x[0], x[1], *this);
      })
      .Case([&](SelectOp) { return x[0] * x[1] + (1 - x[0]) * x[2]; })
      .Case([&](CastOp cast) {
        return cast.getType().getElementType().isInteger(1)
                   ? compare(Predicate::NotEqual, x[0], 0, *this)
                   : x[0];
      })
      .Default(Result());
}

void SizeEvaluator::relyOn(const Fraction &number) {
  for (const Dim &margin : number.margins)
    if (!isNonNegative(margin) && scopes.back().allMargins.insert(margin).second)
      scopes.back().newMargins.push_back(margin);
}

/// A formula's coefficients saturate where the model's integers would wrap.
static bool hasSaturated(const Dim &dim) {
  return llvm::any_of(dim.getTerms(), [](const auto &term) {
    return term.second == INT64_MAX || term.second == INT64_MIN;
  });
}

std::optional<Fraction> SizeEvaluator::combine(Operation *op, ArrayRef<Fraction> operands) {
  const Fraction &first = operands.front();
  bool takesFloats = isReal(getElementTypeOrSelf(op->getOperands().back()));
  Type element = getElementTypeOrSelf(op->getResult(0));
  if (isReal(element) && isa<CastOp>(op)) {
    if (!takesFloats)
      return float_sizes::fromInteger(first.numerator);
    // The accuracy of a fraction holds only for the float type in which it was computed.
    bool keepsType = op->getOperand(0).getType() == op->getResult(0).getType();
    return keepsType || first.accuracy == Fraction::Accuracy::Exact ? std::optional(first)
                                                                    : std::nullopt;
  }
  if (isReal(element))
    return float_sizes::apply(op, operands, *this);

  Dims integers;
  if (!takesFloats) {
    integers = llvm::map_to_vector<4>(operands, [](const Fraction &x) { return x.numerator; });
  } else if (isa<CastOp>(op) && !element.isInteger(1)) {
    if (first.mayBeBelow || (first.mayBeAbove && !isNonNegative(first.numerator)))
      return std::nullopt;
    integers = {truncatedQuotient(first.numerator, first.denominator)};
    if (isNonNegative(first.numerator))
      integers = {Dim::floorDiv(first.numerator, first.denominator)};
  } else {
    // A rounded float has the sign of its fraction, but may equal another float whose fraction
    // differs.
    auto isExact = [](const Fraction &x) { return x.accuracy == Fraction::Accuracy::Exact; };
    const Fraction &last = operands.back();
    if (!llvm::all_of(operands, isExact) &&
        (last.numerator != 0 || first.accuracy == Fraction::Accuracy::RoundedTwice))
      return std::nullopt;
    integers = {first.numerator * last.denominator, last.numerator * first.denominator};
  }
  for (const Fraction &operand : operands)
    relyOn(operand);
  std::optional<Dim> result = combineIntegers(op, integers);
  if (!result || (element.isInteger(32) && !llvm::isInt<32>(result->getConstant().value_or(0))) ||
      (isa<AddOp, SubOp, MulOp, NegOp, AbsOp>(op) && hasSaturated(*result)) ||
      (mayWrap(op) && !findSymbols(*result, dataSymbols).empty()))
    return std::nullopt;
  if (element.isInteger(32) && isa<MulOp>(op))
    relyOn({*result,
            1,
            Fraction::Accuracy::Exact,
            false,
            false,
            {INT32_MAX - *result, *result - INT32_MIN}});
  return Fraction{*result};
}

/// A tensor of consecutive positions in a list of sizes, so that the interpreter can move them.
static Tensor numberElements(Value value, size_t first) {
  Tensor positions(IntegerType::get(value.getContext(), 64),
                   cast<ShapedType>(value.getType()).getShape());
  for (int64_t i = 0; i < positions.size(); ++i)
    positions.setInt(i, static_cast<int64_t>(first) + i);
  return positions;
}

/// Handles a reduction of a whole list.
static std::optional<Fractions> evaluateReduction(Operation *op, std::optional<Dims> list) {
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
  return Fractions{{total}};
}

/// Handles the sum of one repeated integer, such as that of a mask of ones.
static std::optional<Dim> sumRepeats(Operation *op) {
  if (!isa<SumOp>(op) || product(getDims(op->getResult(0))) != 1 ||
      !getElementTypeOrSelf(op->getResult(0)).isInteger())
    return std::nullopt;
  Value source = op->getOperand(0);
  while (isa_and_present<BroadcastOp, ReshapeOp>(source.getDefiningOp()))
    source = source.getDefiningOp()->getOperand(0);
  std::optional<Tensor> term =
      product(getDims(source)) == 1 ? evaluateConstant(source) : std::nullopt;
  return term ? std::optional(product(getDims(op->getOperand(0))) * term->getInt(0)) : std::nullopt;
}

/// Applies an op that moves elements to their positions.
static std::optional<Tensor> movePositions(Operation *op, ArrayRef<Tensor> positions) {
  // The interpreter takes the element type from the op, so this is a copy of it on integers.
  OwningOpRef<Operation *> copy = op->clone();
  auto type = cast<ShapedType>(op->getResult(0).getType());
  (*copy)->getResult(0).setType(type.clone(positions.front().getElementType()));
  return llvm::expectedToOptional(evaluateOp(*copy, positions));
}

std::optional<Fractions> SizeEvaluator::evaluateOp(Operation *op) {
  if (auto sizes = dyn_cast<SizesOp>(op))
    return llvm::map_to_vector<1>(sizes.getValues().toDims(),
                                  [](const Dim &size) { return Fraction{size}; });
  if (std::optional<Dim> total = sumRepeats(op))
    return Fractions{{*total}};
  if (op->hasTrait<Reduction>())
    return evaluateReduction(op, evaluate(op->getOperand(0)));
  bool moves = isa<ViewOpInterface, ConcatOp, GatherOp>(op) && isFoldable(op);
  if (!moves && !op->hasTrait<Broadcasts>())
    return std::nullopt;

  Fractions pool;
  SmallVector<Tensor> positions;
  for (Value operand : op->getOperands()) {
    std::optional<Fractions> elements = evaluateElements(operand);
    if (!elements)
      return std::nullopt;
    positions.push_back(numberElements(operand, pool.size()));
    pool.append(*elements);
  }
  if (!moves) {
    auto type = cast<ShapedType>(op->getResult(0).getType());
    for (Tensor &operand : positions)
      operand = operand.broadcast(type.getShape());
    Fractions result;
    for (int64_t i = 0; i < type.getNumElements(); ++i) {
      std::optional<Fraction> element =
          combine(op, llvm::map_to_vector<2>(positions,
                                             [&](const Tensor &at) { return pool[at.getInt(i)]; }));
      if (!element || element->numerator.str().size() > kMaxSizeText ||
          element->margins.size() > kMaxSizeElements)
        return std::nullopt;
      result.push_back(*element);
    }
    return result;
  }

  if (isa<GatherOp>(op)) {
    Tensor &indices = positions[1];
    for (int64_t i = 0; i < indices.size(); ++i) {
      std::optional<int64_t> index = pool[indices.getInt(i)].numerator.getConstant();
      if (!index)
        return std::nullopt;
      indices.setInt(i, *index);
    }
  }
  std::optional<Tensor> moved = movePositions(op, positions);
  if (!moved)
    return std::nullopt;
  return llvm::map_to_vector<1>(llvm::seq(moved->size()),
                                [&](int64_t i) { return pool[moved->getInt(i)]; });
}

static std::optional<Fractions> toFractions(const Tensor &tensor) {
  Fractions elements;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    double number = tensor.getNumber(i);
    std::optional<Fraction> element =
        tensor.isFloat() ? float_sizes::fromNumber(number) : Fraction{tensor.getInt(i)};
    // Widened to f64, the float nearest to 0.7 is too inexact to be taken for 7/10.
    if (!element || (tensor.getElementType().isF64() && number == static_cast<float>(number) &&
                     element->accuracy != Fraction::Accuracy::Exact))
      return std::nullopt;
    elements.push_back(*element);
  }
  return elements;
}

void SizeEvaluator::substitute(const Dim::Atom &atom, const Dim &value) {
  known.clear();
  for (Facts &each : scopes)
    for (const Dim &size : std::exchange(each.axisSizes, {}))
      each.axisSizes.insert(size.substitute(atom, value));
}

void SizeEvaluator::enterRegion() { scopes.emplace_back(); }

void SizeEvaluator::leaveRegion() {
  Facts left = scopes.pop_back_val();
  for (Value value : left.evaluated)
    known.erase(value);
  for (Value value : left.bound)
    assumed.erase(value);
}

void SizeEvaluator::assume(Value value, const Tensor &elements) {
  if (mayHoldSizes(value))
    assumed[value] = toFractions(elements);
}

void SizeEvaluator::assumeSizes(Value value, ArrayRef<Dim> elements, bool onlyInRegion) {
  if (onlyInRegion)
    scopes.back().bound.push_back(value);
  for (const Dim &element : elements)
    element.walk([&](const Dim::Atom &atom) { dataSymbols.insert(atom.name); });
  assumed[value] = llvm::map_to_vector<1>(elements, [](const Dim &size) { return Fraction{size}; });
  // Forgets the results that depend on the value, since they may be known now.
  for (SmallVector<Value> stale = {value}; !stale.empty();)
    if (Value next = stale.pop_back_val(); known.erase(next))
      for (Operation *user : next.getUsers())
        llvm::append_range(stale, user->getResults());
}

void SizeEvaluator::assumeDouble(Value value, double number) {
  std::optional<Fraction> fraction = float_sizes::fromNumber(number);
  assumed[value] = fraction ? std::optional(Fractions{*fraction}) : std::nullopt;
}

/// Does not recurse, since a chain of ops may be longer than the stack.
std::optional<Fractions> SizeEvaluator::evaluateElements(Value root) {
  SmallVector<std::pair<Value, bool>> pending = {{root, false}};
  while (!pending.empty()) {
    auto [value, hasOperands] = pending.pop_back_val();
    if (known.contains(value))
      continue;
    Operation *op = value.getDefiningOp();
    std::optional<Fractions> result;
    if (hasOperands) {
      result = evaluateOp(op);
    } else if (assumed.contains(value)) {
      result = assumed.at(value);
    } else if (op && mayHoldSizes(value)) {
      std::optional<Tensor> constant = evaluateConstant(value);
      if (!constant) {
        pending.emplace_back(value, true);
        for (Value operand : op->getOperands())
          pending.emplace_back(operand, false);
        continue;
      }
      result = toFractions(*constant);
    }
    known[value] = result;
    if (scopes.size() > 1)
      scopes.back().evaluated.push_back(value);
  }
  return known.at(root);
}

std::optional<Dims> SizeEvaluator::evaluate(Value value) {
  return isReal(getElementTypeOrSelf(value)) ? std::nullopt : evaluateWhole(value);
}

std::optional<Dims> SizeEvaluator::evaluateWhole(Value value) {
  std::optional<Fractions> elements = evaluateElements(value);
  if (!elements || !llvm::all_of(*elements, float_sizes::isWhole))
    return std::nullopt;
  return llvm::map_to_vector<4>(*elements, [&](const Fraction &x) {
    relyOn(x);
    return x.numerator;
  });
}

std::optional<Dim> SizeEvaluator::countSteps(Value span, double step) {
  // A finer step could overflow the formula.
  constexpr int kMaxShift = 36;
  int shift = 0;
  while (shift <= kMaxShift && std::ldexp(step, shift) != std::floor(std::ldexp(step, shift)))
    ++shift;
  std::optional<Fractions> elements = evaluateElements(span);
  if (!elements || elements->size() != 1 || shift > kMaxShift || step == 0 ||
      std::abs(step) > INT32_MAX)
    return std::nullopt;
  // Rounding up is rounding the negated number down.
  Fraction negated = step < 0 ? elements->front() : float_sizes::negate(elements->front());
  if (negated.accuracy != Fraction::Accuracy::Exact && std::abs(step) != 1)
    return std::nullopt;
  negated.numerator = negated.numerator * (int64_t{1} << shift);
  negated.denominator = negated.denominator * std::llround(std::ldexp(std::abs(step), shift));
  std::optional<Fraction> count = float_sizes::roundDown(negated);
  if (!count)
    return std::nullopt;
  relyOn(*count);
  return max(0 - count->numerator, 0);
}
