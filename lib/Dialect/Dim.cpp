#include "quantc/Dialect/Dim.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MathExtras.h"
#include "llvm/Support/raw_ostream.h"

#include <algorithm>

using namespace mlir;
using namespace mlir::qc;

using Kind = Dim::Atom::Kind;

static int64_t saturate(__int128 value) {
  return static_cast<int64_t>(std::clamp<__int128>(value, INT64_MIN, INT64_MAX));
}

static Dim makeOpaque(Kind kind, const Dim &lhs, const Dim &rhs) {
  bool swap = kind != Kind::FloorDiv && rhs < lhs;
  return Dim(Dim::Atom{kind, "", std::make_shared<Dim>(swap ? rhs : lhs),
                       std::make_shared<Dim>(swap ? lhs : rhs)});
}

bool Dim::Atom::operator<(const Atom &other) const {
  if (kind != other.kind)
    return kind < other.kind;
  if (kind == Kind::Symbol)
    return name < other.name;
  return *lhs == *other.lhs ? *rhs < *other.rhs : *lhs < *other.lhs;
}

bool Dim::Atom::operator==(const Atom &other) const {
  if (kind != other.kind)
    return false;
  return kind == Kind::Symbol ? name == other.name : *lhs == *other.lhs && *rhs == *other.rhs;
}

Dim::Dim(int64_t value) { addTerm({}, value); }
Dim::Dim(const Atom &atom) { addTerm({atom}, 1); }
Dim Dim::symbol(StringRef name) { return Dim(Atom{Kind::Symbol, name.str(), nullptr, nullptr}); }

void Dim::addTerm(const Monomial &monomial, int64_t coefficient) {
  int64_t &sum = terms[monomial];
  sum = saturate(static_cast<__int128>(sum) + coefficient);
  if (sum == 0)
    terms.erase(monomial);
}

namespace mlir::qc {

Dim operator+(const Dim &lhs, const Dim &rhs) {
  Dim sum = lhs;
  for (const auto &[monomial, coefficient] : rhs.terms)
    sum.addTerm(monomial, coefficient);
  return sum;
}

Dim operator*(const Dim &lhs, const Dim &rhs) {
  Dim result;
  for (const auto &[left, leftCoefficient] : lhs.terms) {
    for (const auto &[right, rightCoefficient] : rhs.terms) {
      Dim::Monomial merged;
      std::merge(left.begin(), left.end(), right.begin(), right.end(), std::back_inserter(merged));
      result.addTerm(merged, saturate(static_cast<__int128>(leftCoefficient) * rightCoefficient));
    }
  }
  return result;
}

} // namespace mlir::qc

/// The term of the highest degree; of several, the last. Products keep this order.
static std::pair<Dim::Monomial, int64_t> getLeadingTerm(const Dim &dim) {
  return *llvm::max_element(dim.getTerms(), [](const auto &a, const auto &b) {
    return a.first.size() == b.first.size() ? a.first < b.first : a.first.size() < b.first.size();
  });
}

/// Long division.
std::optional<Dim> Dim::divideExactly(const Dim &divisor) const {
  constexpr int kMaxQuotientTerms = 256;
  if (divisor == 0)
    return std::nullopt;
  auto [factors, scale] = getLeadingTerm(divisor);
  Dim quotient, rest = *this;
  for (int count = 0; rest != 0; ++count) {
    auto [monomial, coefficient] = getLeadingTerm(rest);
    Monomial missing;
    std::set_difference(monomial.begin(), monomial.end(), factors.begin(), factors.end(),
                        std::back_inserter(missing));
    if (missing.size() + factors.size() != monomial.size() ||
        static_cast<__int128>(coefficient) % scale != 0 || count == kMaxQuotientTerms)
      return std::nullopt;
    Dim term;
    term.addTerm(missing, saturate(static_cast<__int128>(coefficient) / scale));
    quotient = quotient + term;
    rest = rest - term * divisor;
    rest.terms.erase(monomial);
  }
  return quotient;
}

Dim Dim::floorDiv(const Dim &lhs, const Dim &rhs) {
  if (rhs == 0)
    return 0;
  if (std::optional<Dim> quotient = lhs.divideExactly(rhs))
    return *quotient;
  std::optional<int64_t> divisor = rhs.getConstant();
  if (!divisor)
    return makeOpaque(Kind::FloorDiv, lhs, rhs);

  // Multiples of the divisor move out of the division, which makes equal quotients look equal.
  Dim whole, rest;
  for (const auto &[monomial, coefficient] : lhs.terms) {
    if (monomial.empty() || coefficient % *divisor == 0) {
      int64_t quotient = llvm::divideFloorSigned(coefficient, *divisor);
      whole.addTerm(monomial, quotient);
      rest.addTerm(monomial, saturate(coefficient - static_cast<__int128>(quotient) * *divisor));
    } else {
      rest.addTerm(monomial, coefficient);
    }
  }
  // Dividing twice is dividing once, which keeps the sizes after many strided layers short.
  for (const auto &[monomial, coefficient] : rest.terms) {
    if (coefficient != 1 || monomial.size() != 1 || monomial[0].kind != Kind::FloorDiv)
      continue;
    int64_t inner = monomial[0].rhs->getConstant().value_or(0);
    if (inner > 0 && *divisor > 0 && llvm::isUInt<20>(inner) && llvm::isUInt<20>(*divisor))
      return whole +
             floorDiv(*monomial[0].lhs + (rest - Dim(monomial[0])) * inner, inner * *divisor);
  }
  return rest.getConstant() ? whole : whole + makeOpaque(Kind::FloorDiv, rest, rhs);
}

Dim Dim::countSteps(const Dim &start, const Dim &limit, int64_t step) {
  Dim span = step < 0 ? start - limit : limit - start;
  Dim stride = Dim(step) * (step < 0 ? -1 : 1);
  return max(floorDiv(span + stride - 1, stride), 0);
}

Dim Dim::min(const Dim &lhs, const Dim &rhs) {
  if ((lhs - rhs).isKnownNonNegative())
    return rhs;
  return (rhs - lhs).isKnownNonNegative() ? lhs : makeOpaque(Kind::Min, lhs, rhs);
}

Dim Dim::max(const Dim &lhs, const Dim &rhs) {
  if ((lhs - rhs).isKnownNonNegative())
    return lhs;
  return (rhs - lhs).isKnownNonNegative() ? rhs : makeOpaque(Kind::Max, lhs, rhs);
}

std::optional<int64_t> Dim::getConstant() const {
  if (terms.empty())
    return 0;
  if (terms.size() == 1 && terms.begin()->first.empty())
    return terms.begin()->second;
  return std::nullopt;
}

std::optional<StringRef> Dim::getSymbol() const {
  if (terms.size() != 1)
    return std::nullopt;
  const auto &[monomial, coefficient] = *terms.begin();
  if (coefficient != 1 || monomial.size() != 1 || monomial[0].kind != Kind::Symbol)
    return std::nullopt;
  return monomial[0].name;
}

bool Dim::isKnownNonNegative() const {
  auto isNonNegative = [](const Atom &atom) {
    if (atom.kind == Kind::Symbol)
      return true;
    if (atom.kind == Kind::Max)
      return atom.lhs->isKnownNonNegative() || atom.rhs->isKnownNonNegative();
    return atom.lhs->isKnownNonNegative() && atom.rhs->isKnownNonNegative();
  };
  return llvm::all_of(terms, [&](const auto &term) {
    return term.second > 0 && llvm::all_of(term.first, isNonNegative);
  });
}

void Dim::walk(function_ref<void(const Atom &)> visit) const {
  for (const Monomial &monomial : llvm::make_first_range(terms)) {
    for (const Atom &atom : monomial) {
      visit(atom);
      if (atom.kind != Kind::Symbol) {
        atom.lhs->walk(visit);
        atom.rhs->walk(visit);
      }
    }
  }
}

int64_t Dim::countFactors() const {
  int64_t count = 0;
  walk([&](const Atom &) { ++count; });
  return count;
}

Dim Dim::substitute(function_ref<std::optional<Dim>(const Atom &)> replace) const {
  auto rebuild = [&](const Atom &atom) {
    if (std::optional<Dim> replacement = replace(atom))
      return *replacement;
    if (atom.kind == Kind::Symbol)
      return Dim(atom);
    auto combine = atom.kind == Kind::FloorDiv ? floorDiv : atom.kind == Kind::Min ? min : max;
    return combine(atom.lhs->substitute(replace), atom.rhs->substitute(replace));
  };
  Dim sum;
  for (const auto &[monomial, coefficient] : terms) {
    Dim term = coefficient;
    for (const Atom &atom : monomial)
      term = term * rebuild(atom);
    sum = sum + term;
  }
  return sum;
}

static std::string formatAtom(const Dim::Atom &atom) {
  if (atom.kind != Kind::Symbol) {
    const char *name = atom.kind == Kind::FloorDiv ? "floordiv("
                       : atom.kind == Kind::Min    ? "min("
                                                   : "max(";
    return name + atom.lhs->str() + ", " + atom.rhs->str() + ")";
  }
  if (!atom.name.empty() && !llvm::isDigit(atom.name[0]) &&
      llvm::all_of(atom.name, [](char c) { return llvm::isAlnum(c) || c == '_'; }))
    return atom.name;
  std::string escaped;
  llvm::raw_string_ostream os(escaped);
  llvm::printEscapedString(atom.name, os);
  return "\"" + escaped + "\"";
}

std::string Dim::str() const {
  std::string text;
  // Added terms come first, so that a difference reads `seq - 1` or `512 - seq`.
  for (bool negative : {false, true}) {
    for (const auto &[monomial, coefficient] : llvm::reverse(terms)) {
      if ((coefficient < 0) != negative)
        continue;
      if (!text.empty())
        text += negative ? " - " : " + ";
      else if (negative)
        text += "-";
      auto factors = llvm::map_to_vector(monomial, formatAtom);
      if (uint64_t magnitude = llvm::AbsoluteValue(coefficient); magnitude != 1 || factors.empty())
        factors.insert(factors.begin(), std::to_string(magnitude));
      text += llvm::join(factors, " * ");
    }
  }
  return text.empty() ? "0" : text;
}

Dim qc::product(ArrayRef<Dim> dims) {
  Dim result = 1;
  for (const Dim &dim : dims)
    result = result * dim;
  return result;
}

std::string qc::formatDims(ArrayRef<Dim> dims) {
  return "[" + llvm::join(llvm::map_range(dims, [](const Dim &d) { return d.str(); }), ", ") + "]";
}
