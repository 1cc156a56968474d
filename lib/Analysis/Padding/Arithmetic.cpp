// The rules for ops that compute: element by element, along an axis, and products.

#include "PaddingAnalysis.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::padding;

/// Computes the result's range in each case from those of the aligned operands. For the diagonal,
/// `bound` is called without a case.
static Facts mapCases(ArrayRef<Facts> operands,
                      function_ref<Interval(ArrayRef<Interval>, std::optional<Case>)> bound) {
  auto boundCase = [&](std::optional<Case> which) {
    return bound(llvm::map_to_vector(operands,
                                     [&](const Facts &operand) {
                                       return which ? operand.cases[*which] : operand.diagonal;
                                     }),
                 which);
  };
  Facts result(operands.front().factors, boundCase(std::nullopt));
  for (auto [which, range] : llvm::enumerate(result.cases))
    range = boundCase(which);
  return result;
}

static std::optional<IndexFormula> combineFormulas(Operation *op, ArrayRef<Facts> operands) {
  if (!holdsIndices(op->getResult(0)) || !isa<AddOp, SubOp, MulOp, CastOp>(op) ||
      llvm::none_of(operands, [](const Facts &each) { return each.formula.has_value(); }))
    return std::nullopt;
  IndexFormula a = operands.front().getFormula(), b = operands.back().getFormula();
  if (isa<CastOp>(op))
    return IndexFormula{a.terms, boundPointwise(op, a.rest)};
  if (a.terms.countFactors() + b.terms.countFactors() > kMaxIndexFactors)
    return std::nullopt;
  if (isa<MulOp>(op))
    return a.rest.is(0) && b.rest.is(0) ? std::optional(IndexFormula{a.terms * b.terms})
                                        : std::nullopt;
  return IndexFormula{isa<AddOp>(op) ? a.terms + b.terms : a.terms - b.terms,
                      boundPointwise(op, {a.rest, b.rest})};
}

PaddingAnalysis::Result PaddingAnalysis::pointwise(Operation *op, ArrayRef<Facts> operands) {
  // Comparing two formulas tells more than comparing their ranges, as for `position < count`.
  auto comparison = dyn_cast<CompareOp>(op);
  IndexFormula lhs = operands.front().getFormula(), rhs = operands.back().getFormula();
  bool hasDifference =
      comparison && holdsIndices(comparison.getLhs()) && lhs.rest.is(0) && rhs.rest.is(0);
  Facts facts = mapCases(operands, [&](ArrayRef<Interval> ranges, std::optional<Case> which) {
    Interval range = boundPointwise(op, ranges);
    if (!hasDifference || range.isConstant())
      return range;
    return compare(comparison.getPredicate(), operands.front().bound(lhs.terms - rhs.terms, which),
                   Interval::of(0));
  });
  if (std::optional<IndexFormula> formula = combineFormulas(op, operands))
    facts.setFormula(*formula);

  // Comparing positions with the number of real ones rebuilds the mask, so they meet the mask's.
  if (hasDifference && (lhs.terms - rhs.terms).mentions(IndexFormula::getCount()))
    for (Factor &factor : facts.factors) {
      factor.inputs.resize(maskedInputs.size());
      factor.inputs.set(maskIndex);
    }
  return facts;
}

/// A value that at least one real element reaches along the position factor, in this case.
static double findHighestReal(const Facts &facts, Case which) {
  // With two position factors, each real index along one meets itself along the other.
  bool meetsDiagonal = which == 0 && facts.cases.size() == 4;
  return std::max(facts.cases[which].low, meetsDiagonal ? facts.diagonal.low : -HUGE_VAL);
}

PaddingAnalysis::Result
PaddingAnalysis::combineAxis(const Facts &facts, int64_t axis,
                             function_ref<bool(const Interval &, double)> isNeutral) {
  SmallVector<size_t> numbers = facts.findFactors(axis);
  if (numbers.size() != 1 || !facts.factors[numbers[0]].isPosition())
    return dropFixedAxis(facts, axis) ? Result(facts) : std::nullopt;
  if (!requireAgreement(facts.factors[numbers[0]]))
    return std::nullopt;

  Facts result = facts;
  Case bit = facts.getBit(numbers[0]);
  for (Case which : llvm::seq<Case>(facts.cases.size())) {
    if ((which & bit) || isNeutral(facts.cases[which | bit], findHighestReal(facts, which)))
      continue;
    if (which == 0)
      return refuse(kReadsPadding);
    // Only results that are padding along another factor differ, as for a query that sees no key.
    for (auto [number, factor] : llvm::enumerate(result.factors))
      if (factor.isPosition() && (which & facts.getBit(number)))
        factor.agreeingPadding = std::min<int64_t>(factor.agreeingPadding, 0);
    result.cases[which] = result.cases[which | bit] = {-HUGE_VAL, HUGE_VAL};
  }
  return result;
}

static bool isZero(const Interval &padded, double /*highestReal*/) { return padded.is(0); }

/// A sum of zeros is zero, and any other sum gets the range of an activation.
static Facts boundSums(const Facts &terms, int64_t axis, const Interval &activation) {
  Facts sums = terms.dropAxis(axis);
  for (Interval &range : sums.cases)
    range = range.is(0) ? Interval::of(0) : activation;
  sums.diagonal = sums.cases.front();
  sums.formula.reset();
  return sums;
}

PaddingAnalysis::Result PaddingAnalysis::reduce(Operation *op) {
  const Facts &input = get(op->getOperand(0));
  int64_t axis = getAxis(op);
  Type element = getElementTypeOrSelf(op->getResult(0));
  double gap = input.uniteCases().isAssumed ? kAssumedGap : 0;
  Result terms = combineAxis(input, axis, [&](const Interval &padded, double highestReal) {
    if (isa<ReduceMaxOp>(op))
      return padded.high + gap <= highestReal;
    if (isa<ReduceMinOp>(op))
      return input.cases.size() == 2 && padded.low - gap >= input.cases.front().high;
    return padded.is(isa<SumOp>(op) ? 0 : 1);
  });
  if (!terms)
    return std::nullopt;
  if (isa<ReduceMaxOp, ReduceMinOp>(op)) {
    Facts extremes = terms->dropAxis(axis);
    if (isa<ReduceMaxOp>(op) && extremes.cases.size() < input.cases.size())
      extremes.cases.front().low = findHighestReal(input, 0);
    extremes.diagonal = extremes.cases.front();
    extremes.formula.reset();
    return extremes;
  }
  Facts sums = boundSums(*terms, axis, Interval::ofUnknown(element));
  if (isa<SumOp>(op) && holdsIndices(op->getResult(0)) && input.cases.size() == 2 &&
      input.cases.front().is(1) && isLength(getSizes(op->getOperand(0))[axis]))
    sums.setFormula({IndexFormula::getCount()});
  return sums;
}

PaddingAnalysis::Result PaddingAnalysis::softmax(SoftmaxOp op) {
  const Facts &scores = get(op.getInput());
  int64_t axis = getRank(op) - 1;
  double gap = scores.uniteCases().isAssumed ? kAssumedGap : -kUnderflow;
  auto isHidden = [&](const Interval &padded, double highestReal) {
    return padded.high == -HUGE_VAL || highestReal - padded.high >= gap;
  };
  Result weights = combineAxis(scores, axis, isHidden);
  if (!weights)
    return std::nullopt;
  weights->forgetCases({0, 1});
  for (size_t number : scores.findFactors(axis)) {
    Case bit = scores.factors[number].isPosition() ? scores.getBit(number) : 0;
    for (Case which : llvm::seq<Case>(scores.cases.size()))
      if ((which & bit) && isHidden(scores.cases[which], findHighestReal(scores, which & ~bit)))
        weights->cases[which] = Interval::of(0);
  }
  return weights;
}

/// A product is a sum of terms that have the result's axes, and then the depth. The depth is the
/// one axis that the operands mix.
PaddingAnalysis::Result PaddingAnalysis::multiply(ProductOpInterface op, const AxisMap &map) {
  Dims sizes = getSizes(op.getResult());
  int64_t depth = llvm::size(sizes);
  sizes.push_back(renameSymbols(op.getDepth()));
  std::vector<Facts> operands;
  for (auto [number, operand] : llvm::enumerate(op->getOperands()))
    operands.push_back(get(operand).mapAxes(map, number, depth));
  // The zero points are the third and fourth operands, and zero if the op has none.
  std::array<Value, 2> zeroPoints = {op.getLhsZeroPoint(), op.getRhsZeroPoint()};
  operands.resize(4, Facts({}, Interval::of(0)));
  Aligned aligned = align(operands, sizes);
  if (!aligned)
    return std::nullopt;

  Interval activation = Interval::ofActivation(getElementTypeOrSelf(op.getResult()));
  Facts terms = mapCases(*aligned, [&](ArrayRef<Interval> x, std::optional<Case>) {
    auto vanishes = [&](size_t side) {
      return (x[side].equals && x[side].equals == zeroPoints[side]) ||
             (x[side].isConstant() && x[side + 2].is(x[side].low));
    };
    return vanishes(0) || vanishes(1) ? Interval::of(0) : activation;
  });
  Result combined = combineAxis(terms, depth, isZero);
  return combined ? Result(boundSums(*combined, depth, activation)) : std::nullopt;
}

PaddingAnalysis::Result PaddingAnalysis::convolve(ConvOp op) {
  Dims sizes = getSizes(op);
  Result facts = dropFixedAxis(get(op.getLhs()), llvm::size(sizes) - 1);
  SmallVector<Window> windows = op.getWindows();
  for (auto [axis, window] : llvm::zip(llvm::seq<int64_t>(1, kMaxRank), windows))
    if (facts)
      facts = slide(*facts, axis, window, sizes[axis]);
  return facts;
}
