// The rules for ops that move elements.

#include "PaddingAnalysis.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::padding;
using Kind = Factor::Kind;

/// Joins the fixed factors that follow each other, which a reshape may cut anywhere.
static Factors joinFixedFactors(ArrayRef<Factor> factors) {
  Factors joined;
  for (const Factor &factor : factors) {
    if (factor.kind == Kind::Fixed && !joined.empty() && joined.back().kind == Kind::Fixed)
      joined.back().size = joined.back().size * factor.size;
    else
      joined.push_back(factor);
  }
  return joined;
}

/// The factors after a reshape to these sizes. Nothing unless each row or position factor stays
/// whole.
static std::optional<Factors> regroup(ArrayRef<Factor> factors, ArrayRef<Dim> sizes) {
  Position digits = getDigits(factors);
  std::optional<Index> index = reshapeIndex({digits}, sizes);
  if (!index)
    return std::nullopt;
  Factors regrouped;
  for (auto [axis, position] : llvm::zip(llvm::seq(kMaxRank), *index)) {
    for (const Digit &digit : position) {
      size_t number = llvm::find(digits, digit) - digits.begin();
      Factor factor = number < digits.size() ? factors[number] : Factor{Kind::Fixed, digit.size, 0};
      regrouped.emplace_back(factor).axis = axis;
    }
  }
  auto isVarying = [](const Factor &factor) { return factor.kind != Kind::Fixed; };
  if (llvm::count_if(regrouped, isVarying) != llvm::count_if(factors, isVarying))
    return std::nullopt;
  return regrouped;
}

PaddingAnalysis::Result PaddingAnalysis::reshape(ReshapeOp op) {
  const Facts &input = get(op.getInput());
  Dims sizes = getSizes(op);
  std::optional<Factors> factors = regroup(joinFixedFactors(input.factors), sizes);
  // Without rows or positions there is nothing to follow, however the sizes are written.
  if (!factors && !varies(product(sizes)) && !varies(product(getSizes(op.getInput()))))
    return alignOne({{}, input.uniteCases()}, op);
  if (!factors)
    return refuse(kLosesTrack);

  // A factor keeps its index if it keeps its size, and the number of elements after it.
  auto describe = [](ArrayRef<Factor> all, size_t number) {
    auto later = llvm::map_to_vector(all.drop_front(number + 1), std::mem_fn(&Factor::size));
    return std::pair(all[number].size, product(later));
  };
  SmallVector<Destination> destinations(input.factors.size());
  for (auto [from, destination] : llvm::enumerate(destinations)) {
    for (size_t to : llvm::seq(factors->size()))
      if (describe(input.factors, from) == describe(*factors, to))
        destination = {to, IndexFormula::getIndex(to)};
  }
  return input.moveTo(*factors, destinations);
}

PaddingAnalysis::Result PaddingAnalysis::shift(Facts facts, int64_t axis, const Dim &size,
                                               int64_t first, int64_t last) {
  SmallVector<size_t> numbers = facts.findFactors(axis);
  std::optional<int64_t> excess = (size - length).getConstant();
  if (numbers.size() != 1 || !facts.factors[numbers[0]].isPosition())
    return refuse(varies(batch) && size.divideExactly(batch) ? kMixesRows : kLosesTrack);
  if (!excess)
    return refuse(kReadsPadding);
  Factor &factor = facts.factors[numbers[0]];
  factor.size = size;
  factor.lookahead = std::max(factor.lookahead + last, -*excess);
  factor.agreeingPadding -= last;
  if (first != 0 || last != 0)
    facts.forgetCases(facts.uniteCases());
  return facts;
}

PaddingAnalysis::Result PaddingAnalysis::slice(SliceOp op) {
  const Facts &input = get(op.getInput());
  int64_t axis = op.getAxis(), step = op.getStep();
  Dim from = getSizes(op.getInput())[axis], to = getSizes(op)[axis];
  Dim start = renameSymbols(op.getStart().getValue());
  if (start == 0 && step == 1 && from == to)
    return input;
  if (!varies(from)) {
    // The first rows of a table can be one for each position, but not one for each row.
    if (varies(start) || (varies(to) && !(to - length).getConstant()))
      return refuse(kUsesSize);
    return alignOne(input.dropAxis(axis), op);
  }

  std::optional<int64_t> first = start.getConstant(), count = to.getConstant();
  SmallVector<size_t> numbers = input.findFactors(axis);
  const Factor &factor = input.factors[numbers.front()];
  if (factor.kind == Kind::Row)
    return refuse(kMixesRows);
  if (!first || step != 1 || numbers.size() != 1)
    return refuse(kReadsPadding);
  if (!count)
    return shift(input, axis, to, *first, *first);
  // Only position 0 is real in every row.
  if (first != 0 || count != 1)
    return refuse(kReadsPadding);
  return requireAgreement(factor) ? Result(input.dropAxis(axis)) : std::nullopt;
}

PaddingAnalysis::Result PaddingAnalysis::pad(PadOp op) {
  Result facts = get(op.getInput());
  Dims from = getSizes(op.getInput()), to = getSizes(op);
  for (int64_t axis : llvm::seq(llvm::size(to))) {
    Dim before = renameSymbols(op.getBefore().toDims()[axis]);
    if (before == 0 && from[axis] == to[axis])
      continue;
    if (std::optional<int64_t> amount = before.getConstant(); amount && varies(from[axis]))
      facts = shift(*facts, axis, to[axis], -*amount, -*amount);
    else if (varies(before) || varies(to[axis]))
      return refuse(kUsesSize);
    else
      facts = dropFixedAxis(*facts, axis);
    if (!facts)
      return std::nullopt;
  }
  Interval fill = get(op.getFill()).uniteCases();
  for (Interval &range : facts->cases)
    range = range.unite(fill);
  facts->diagonal = facts->diagonal.unite(fill);
  facts->formula.reset();
  return alignOne(*facts, op);
}

PaddingAnalysis::Result PaddingAnalysis::concat(ConcatOp op) {
  int64_t axis = op.getAxis();
  Dim size = getSizes(op)[axis], before;
  std::vector<Facts> parts;
  for (Value part : op.getInputs()) {
    Dim own = getSizes(part)[axis];
    std::optional<int64_t> offset = before.getConstant();
    Result facts = varies(own) && offset ? shift(get(part), axis, size, -*offset, -*offset)
                                         : dropFixedAxis(get(part), axis);
    if (!facts)
      return std::nullopt;
    parts.push_back(*facts);
    before = before + own;
  }
  Aligned aligned = align(parts, getSizes(op));
  if (!aligned)
    return std::nullopt;
  Facts joined = aligned->front();
  for (const Facts &part : *aligned) {
    for (auto [range, other] : llvm::zip(joined.cases, part.cases))
      range = range.unite(other);
    joined.diagonal = joined.diagonal.unite(part.diagonal);
  }
  joined.formula.reset();
  return joined;
}

PaddingAnalysis::Result PaddingAnalysis::slide(const Facts &facts, int64_t axis,
                                               const Window &window, const Dim &size) {
  if (!varies(size))
    return dropFixedAxis(facts, axis);
  if (window.step != 1)
    return refuse(kLosesTrack);
  return shift(facts, axis, size, 0, window.getSpan() - 1);
}

/// Takes those terms out of `index` that are a constant, an index or the count times `stride`.
static Dim takeDigit(Dim &index, const Dim &stride, function_ref<bool(const Dim &)> varies) {
  Dim digit;
  for (const auto &[monomial, coefficient] : index.getTerms()) {
    Dim term = coefficient;
    for (const Dim::Atom &atom : monomial)
      term = term * Dim(atom);
    if (std::optional<Dim> share = term.divideExactly(stride); share && !varies(*share))
      digit = digit + *share;
  }
  index = index - digit * stride;
  return digit;
}

/// Transformers read their mask, and their relative scores, from a flattened tensor. An index such
/// as `row * length + position` then differs between the runs, but finds the same element in both.
std::optional<SmallVector<Destination>>
PaddingAnalysis::splitIndex(const Facts &table, int64_t axis, const Facts &indices) {
  IndexFormula left = indices.getFormula();
  SmallVector<size_t> numbers = table.findFactors(axis);
  Dims sizes = llvm::map_to_vector<4>(numbers, [&](size_t n) { return table.factors[n].size; });
  SmallVector<Destination> destinations;
  for (auto [place, number] : llvm::enumerate(numbers)) {
    const Factor &factor = table.factors[number];
    Dim digit = takeDigit(left.terms, product(ArrayRef(sizes).drop_front(place + 1)),
                          [&](const Dim &share) { return varies(share); });
    Interval rest = place + 1 == numbers.size() ? left.rest : Interval::of(0);
    Destination &destination = destinations.emplace_back();
    if (rest.is(0))
      destination.index = digit;
    for (auto [other, counted] : llvm::enumerate(indices.factors))
      if (destination.index == IndexFormula::getIndex(other) && counted.size == factor.size)
        destination.factor = other;
    if (destination.factor)
      continue;
    if (factor.kind == Kind::Row)
      return refuse(kMixesRows);
    // The first and the last real position are the same in both runs.
    if (factor.isPosition()) {
      if (destination.index != 0 && destination.index != IndexFormula::getCount() - 1)
        return refuse(kReadsPadding);
      if (!requireAgreement(factor))
        return std::nullopt;
      continue;
    }
    // A digit that is too large would carry over into a row or a position.
    Facts probe = indices;
    probe.formula = {digit};
    auto size = static_cast<double>(factor.size.getConstant().value_or(0));
    for (Case which : llvm::seq<Case>(indices.cases.size())) {
      Interval range = indices.bound(digit, which);
      if (varies(probe) || rest.isAssumed || range.low + rest.low < 0 ||
          range.high + rest.high >= size)
        return refuse(kLosesTrack);
    }
  }
  if (left.terms != 0)
    return refuse(kUsesSize);
  return destinations;
}

PaddingAnalysis::Result PaddingAnalysis::gather(GatherOp op, const AxisMap &map) {
  int64_t axis = op.getAxis();
  const Facts &table = get(op.getInput());
  Facts others = table.dropAxis(axis).mapAxes(map, 0), given = get(op.getIndices()).mapAxes(map, 1);
  Aligned aligned = align({others, given}, getSizes(op));
  if (!aligned)
    return std::nullopt;
  const Facts &indices = aligned->back();
  if (!varies(getSizes(op.getInput())[axis])) {
    if (varies(indices))
      return refuse(kUsesSize);
    return aligned->front();
  }

  std::optional<SmallVector<Destination>> digits = splitIndex(table, axis, indices);
  if (!digits)
    return std::nullopt;
  SmallVector<Destination> destinations;
  for (auto [number, factor] : llvm::enumerate(table.factors)) {
    size_t place = number - table.findFactors(factor.axis).front();
    size_t kept =
        factor.axis == axis ? 0 : indices.findFactors(*map.getResultAxis(0, factor.axis))[place];
    destinations.push_back(factor.axis == axis ? (*digits)[place]
                                               : Destination{kept, IndexFormula::getIndex(kept)});
  }
  return table.moveTo(indices.factors, destinations);
}
