#include "Facts.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::padding;

/// No symbol of the model can have such a name; see PaddingAnalysis::renameSymbols.
static Dim makeSymbol(const Twine &name) { return Dim::symbol(("@" + name).str()); }
Dim IndexFormula::getIndex(size_t factor) { return makeSymbol(Twine(factor)); }
Dim IndexFormula::getCount() { return makeSymbol("count"); }
Dim IndexFormula::getUnknown() { return makeSymbol("unknown"); }

Position padding::getDigits(ArrayRef<Factor> factors) {
  Position digits;
  for (auto [number, factor] : llvm::enumerate(factors))
    digits.push_back({IndexFormula::getIndex(number), factor.size});
  return digits;
}

Facts::Facts(Factors factors, const Interval &range)
    : factors(std::move(factors)), diagonal(range) {
  cases.assign(getBit(this->factors.size()), range);
}

Case Facts::getBit(size_t factor) const {
  return 1U << llvm::count_if(ArrayRef(factors).take_front(factor),
                              [](const Factor &each) { return each.isPosition(); });
}

SmallVector<size_t> Facts::findFactors(int64_t axis) const {
  return llvm::filter_to_vector(llvm::seq(factors.size()),
                                [&](size_t factor) { return factors[factor].axis == axis; });
}

Interval Facts::uniteCases() const {
  return llvm::accumulate(cases, cases.front(), std::mem_fn(&Interval::unite));
}

void Facts::forgetCases(const Interval &range) {
  llvm::fill(cases, range);
  diagonal = range;
  formula.reset();
}

IndexFormula Facts::getFormula() const {
  Interval all = uniteCases();
  return formula ? *formula
         : all.isConstant() && std::abs(all.low) <= INT32_MAX
             ? IndexFormula{static_cast<int64_t>(all.low)}
             : IndexFormula{0, all};
}

/// The least value of a linear polynomial. A real position lies in `[0, count - 1]` and a padded
/// one is at least `count`, so the minimum is linear in the count.
static double findMinimum(const Facts &facts, const Dim &terms, Case which) {
  double constant = 0, perCount = 0;
  for (const auto &[monomial, coefficient] : terms.getTerms()) {
    auto weight = static_cast<double>(coefficient);
    if (monomial.empty()) {
      constant += weight;
      continue;
    }
    if (monomial.size() > 1)
      return -HUGE_VAL;
    Dim symbol(monomial.front());
    auto numbers = llvm::seq(facts.factors.size());
    auto found =
        llvm::find_if(numbers, [&](size_t n) { return IndexFormula::getIndex(n) == symbol; });
    if (found == numbers.end() && symbol != IndexFormula::getCount())
      return -HUGE_VAL;
    if (found == numbers.end()) {
      perCount += weight;
    } else if (!facts.factors[*found].isPosition()) {
      std::optional<int64_t> size = facts.factors[*found].size.getConstant();
      constant += weight > 0 ? 0 : size ? weight * static_cast<double>(*size - 1) : -HUGE_VAL;
    } else if (which & facts.getBit(*found)) {
      perCount += weight > 0 ? weight : -HUGE_VAL;
    } else if (weight < 0) {
      perCount += weight;
      constant -= weight;
    }
  }
  return perCount < 0 ? -HUGE_VAL : constant + perCount;
}

Interval Facts::bound(const Dim &terms, std::optional<Case> which) const {
  Dim polynomial = terms;
  std::optional<Dim> first;
  for (auto [number, factor] : llvm::enumerate(factors)) {
    if (which || !factor.isPosition())
      continue;
    Dim index = IndexFormula::getIndex(number);
    first = first.value_or(index);
    polynomial = polynomial.substitute(
        [&](const Dim::Atom &atom) { return Dim(atom) == index ? first : std::nullopt; });
  }
  return {findMinimum(*this, polynomial, which.value_or(0)),
          -findMinimum(*this, 0 - polynomial, which.value_or(0))};
}

void Facts::setFormula(const IndexFormula &given) {
  formula = given;
  auto narrow = [&](Interval &range, std::optional<Case> which) {
    Interval terms = bound(given.terms, which);
    if (!range.isAssumed && !given.rest.isAssumed)
      range = {std::max(range.low, terms.low + given.rest.low),
               std::min(range.high, terms.high + given.rest.high)};
  };
  for (auto [which, range] : llvm::enumerate(cases))
    narrow(range, which);
  narrow(diagonal, std::nullopt);
}

Facts Facts::moveTo(Factors others, ArrayRef<Destination> destinations) const {
  Facts moved(std::move(others), diagonal);
  SmallVector<Case> sources(moved.cases.size(), 0);
  for (auto [number, factor, destination] : llvm::enumerate(factors, destinations)) {
    if (!factor.isPosition())
      continue;
    if (!destination.factor) {
      moved.diagonal = cases.front();
      continue;
    }
    Factor &target = moved.factors[*destination.factor];
    target.lookahead = std::max(target.lookahead, factor.lookahead);
    target.agreeingPadding = std::min(target.agreeingPadding, factor.agreeingPadding);
    target.inputs |= factor.inputs;
    for (auto [which, source] : llvm::enumerate(sources))
      if (which & moved.getBit(*destination.factor))
        source |= getBit(number);
  }
  for (auto [range, source] : llvm::zip(moved.cases, sources))
    range = cases[source];
  if (!formula)
    return moved;
  auto replace = [&](const Dim::Atom &atom) -> std::optional<Dim> {
    for (auto [number, destination] : llvm::enumerate(destinations))
      if (Dim(atom) == IndexFormula::getIndex(number))
        return destination.index;
    return std::nullopt;
  };
  moved.formula = {formula->terms.substitute(replace), formula->rest};
  return moved;
}

Facts Facts::dropAxis(int64_t axis) const {
  Factors kept;
  SmallVector<Destination> destinations(factors.size());
  for (auto [factor, destination] : llvm::zip(factors, destinations)) {
    if (factor.axis == axis)
      continue;
    destination = {kept.size(), IndexFormula::getIndex(kept.size())};
    kept.push_back(factor);
  }
  return moveTo(kept, destinations);
}

Facts Facts::mapAxes(const AxisMap &map, unsigned operand, int64_t mixedAxis) const {
  auto renumber = [&](int64_t axis) {
    return map.getResultAxis(operand, axis).value_or(mixedAxis);
  };
  auto order = llvm::to_vector(llvm::seq(factors.size()));
  llvm::sort(order, [&](size_t a, size_t b) {
    return std::pair(renumber(factors[a].axis), a) < std::pair(renumber(factors[b].axis), b);
  });
  Factors sorted;
  SmallVector<Destination> destinations(factors.size());
  for (size_t number : order) {
    destinations[number] = {sorted.size(), IndexFormula::getIndex(sorted.size())};
    sorted.emplace_back(factors[number]).axis = renumber(factors[number].axis);
  }
  return moveTo(sorted, destinations);
}
