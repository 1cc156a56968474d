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

static void addTerm(Dim::Terms &terms, const Dim::Monomial &monomial, int64_t coefficient) {
  auto term = terms.try_emplace(monomial, 0).first;
  term->second = saturate(static_cast<__int128>(term->second) + coefficient);
  if (term->second == 0)
    terms.erase(term);
}

Dim::Dim(const Atom &atom) : Dim(Terms{{{atom}, 1}}) {}

Dim::Dim(Terms sum) {
  if (sum.size() == 1 && sum.begin()->first.empty())
    constant = sum.begin()->second;
  else if (!sum.empty())
    terms = std::make_shared<const Terms>(std::move(sum));
}

Dim::Terms Dim::getTerms() const {
  if (terms)
    return *terms;
  return constant == 0 ? Terms() : Terms{{Monomial(), constant}};
}

namespace mlir::qc {

Dim operator+(const Dim &lhs, const Dim &rhs) {
  if (!lhs.terms && !rhs.terms)
    return saturate(static_cast<__int128>(lhs.constant) + rhs.constant);
  if (lhs == 0 || rhs == 0)
    return lhs == 0 ? rhs : lhs;
  Dim::Terms sum = lhs.getTerms();
  for (const auto &[monomial, coefficient] : rhs.getTerms())
    addTerm(sum, monomial, coefficient);
  return Dim(std::move(sum));
}

Dim operator*(const Dim &lhs, const Dim &rhs) {
  if (!lhs.terms && !rhs.terms)
    return saturate(static_cast<__int128>(lhs.constant) * rhs.constant);
  if (lhs == 1 || rhs == 1)
    return lhs == 1 ? rhs : lhs;
  Dim::Terms result, rightTerms = rhs.getTerms();
  for (const auto &[left, leftCoefficient] : lhs.getTerms()) {
    for (const auto &[right, rightCoefficient] : rightTerms) {
      Dim::Monomial merged;
      std::merge(left.begin(), left.end(), right.begin(), right.end(), std::back_inserter(merged));
      addTerm(result, merged, saturate(static_cast<__int128>(leftCoefficient) * rightCoefficient));
    }
  }
  return Dim(std::move(result));
}

bool operator<(const Dim &lhs, const Dim &rhs) {
  if (!lhs.terms && !rhs.terms)
    return rhs.constant != 0 && (lhs.constant == 0 || lhs.constant < rhs.constant);
  if (!lhs.terms || !rhs.terms) {
    // Compares the constant as a polynomial of at most one term.
    const auto &[monomial, coefficient] = *(lhs.terms ? lhs : rhs).terms->begin();
    int64_t constant = lhs.constant + rhs.constant;
    return (constant == 0 || !monomial.empty() || constant <= coefficient) == !lhs.terms;
  }
  if (lhs.terms == rhs.terms)
    return false;
  // std::map's operator< compares equal elements twice, which takes exponential time in the depth
  // of nested atoms.
  auto [left, right] =
      std::mismatch(lhs.terms->begin(), lhs.terms->end(), rhs.terms->begin(), rhs.terms->end());
  if (left == lhs.terms->end() || right == rhs.terms->end())
    return right != rhs.terms->end();
  auto [a, b] = std::mismatch(left->first.begin(), left->first.end(), right->first.begin(),
                              right->first.end());
  if (a != left->first.end() && b != right->first.end())
    return *a < *b;
  return std::pair(left->first.size(), left->second) <
         std::pair(right->first.size(), right->second);
}

// NOLINTNEXTLINE(readability-identifier-naming): found by LLVM's hashing.
llvm::hash_code hash_value(const Dim &dim) {
  llvm::hash_code hash = llvm::hash_value(dim.constant);
  if (!dim.terms)
    return hash;
  for (const auto &[monomial, coefficient] : *dim.terms) {
    hash = llvm::hash_combine(hash, coefficient);
    for (const Dim::Atom &atom : monomial)
      hash = atom.kind == Kind::Symbol ? llvm::hash_combine(hash, atom.name)
                                       : llvm::hash_combine(hash, atom.kind, *atom.lhs, *atom.rhs);
  }
  return hash;
}

} // namespace mlir::qc

/// Returns the term of the highest degree, or the last of several such. The leading term of a
/// product is the product of the leading terms, which long division relies on.
static std::pair<Dim::Monomial, int64_t> getLeadingTerm(const Dim &dim) {
  Dim::Terms terms = dim.getTerms();
  return *llvm::max_element(terms, [](const auto &a, const auto &b) {
    return a.first.size() == b.first.size() ? a.first < b.first : a.first.size() < b.first.size();
  });
}

/// Polynomial long division.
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
    Dim term(Terms{{missing, saturate(static_cast<__int128>(coefficient) / scale)}});
    quotient = quotient + term;
    Terms remaining = (rest - term * divisor).getTerms();
    remaining.erase(monomial);
    rest = Dim(std::move(remaining));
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

  // Move multiples of the divisor out of the division, so that equal quotients have one form.
  Terms wholeTerms, restTerms;
  for (const auto &[monomial, coefficient] : lhs.getTerms()) {
    if (monomial.empty() || coefficient % *divisor == 0) {
      int64_t quotient = llvm::divideFloorSigned(coefficient, *divisor);
      addTerm(wholeTerms, monomial, quotient);
      addTerm(restTerms, monomial,
              saturate(coefficient - static_cast<__int128>(quotient) * *divisor));
    } else {
      addTerm(restTerms, monomial, coefficient);
    }
  }
  Dim whole(std::move(wholeTerms)), rest(restTerms);
  // Merge nested divisions into one, which keeps the sizes after many strided layers short.
  for (const auto &[monomial, coefficient] : restTerms) {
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

Dim Dim::broadcast(ArrayRef<Dim> sizes) {
  Dim result = 1;
  // The quotient is 1 for a size of 1, and 0 for any other.
  for (const Dim &size : llvm::reverse(sizes))
    result = size + floorDiv(1, size) * (result - 1);
  return result;
}

std::optional<StringRef> Dim::getSymbol() const {
  if (!terms || terms->size() != 1)
    return std::nullopt;
  const auto &[monomial, coefficient] = *terms->begin();
  if (coefficient != 1 || monomial.size() != 1 || monomial[0].kind != Kind::Symbol)
    return std::nullopt;
  return monomial[0].name;
}

bool Dim::isKnownNonNegative() const {
  if (!terms)
    return constant >= 0;
  auto isNonNegative = [](const Atom &atom) {
    if (atom.kind == Kind::Symbol)
      return true;
    if (atom.kind == Kind::Max)
      return atom.lhs->isKnownNonNegative() || atom.rhs->isKnownNonNegative();
    return atom.lhs->isKnownNonNegative() && atom.rhs->isKnownNonNegative();
  };
  return llvm::all_of(*terms, [&](const auto &term) {
    return term.second > 0 && llvm::all_of(term.first, isNonNegative);
  });
}

void Dim::walk(function_ref<void(const Atom &)> visit) const {
  if (!terms)
    return;
  for (const Monomial &monomial : llvm::make_first_range(*terms)) {
    for (const Atom &atom : monomial) {
      visit(atom);
      if (atom.kind != Kind::Symbol) {
        atom.lhs->walk(visit);
        atom.rhs->walk(visit);
      }
    }
  }
}

bool Dim::mentions(const Dim &part) const {
  bool found = false;
  walk([&](const Atom &atom) { found |= Dim(atom) == part; });
  return found;
}

int64_t Dim::countFactors() const {
  int64_t count = 0;
  walk([&](const Atom &) { ++count; });
  return count;
}

Dim Dim::substitute(function_ref<std::optional<Dim>(const Atom &)> replace) const {
  if (!terms)
    return *this;
  auto rebuild = [&](const Atom &atom) {
    if (std::optional<Dim> replacement = replace(atom))
      return *replacement;
    if (atom.kind == Kind::Symbol)
      return Dim(atom);
    auto combine = atom.kind == Kind::FloorDiv ? floorDiv : atom.kind == Kind::Min ? min : max;
    return combine(atom.lhs->substitute(replace), atom.rhs->substitute(replace));
  };
  Dim sum;
  for (const auto &[monomial, coefficient] : *terms) {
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
  if (!terms)
    return std::to_string(constant);
  std::string text;
  // Added terms come first, so that a difference reads `seq - 1` or `512 - seq`.
  for (bool negative : {false, true}) {
    for (const auto &[monomial, coefficient] : llvm::reverse(*terms)) {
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
  return text;
}

StringRef qc::getSymbolLabel(StringRef name) {
  auto [label, number] = name.rsplit('#');
  return !number.empty() && llvm::all_of(number, llvm::isDigit) ? label : name;
}

std::string Dim::getLabel() const {
  if (std::optional<StringRef> name = getSymbol())
    return getSymbolLabel(*name).str();
  auto relabel = [](const Atom &atom) {
    return atom.kind == Kind::Symbol ? std::optional(symbol(getSymbolLabel(atom.name)))
                                     : std::nullopt;
  };
  return substitute(relabel).str();
}

std::set<Dim> qc::collectSymbols(const Dim &dim) {
  std::set<Dim> symbols;
  dim.walk([&](const Dim::Atom &atom) {
    if (atom.kind == Dim::Atom::Kind::Symbol)
      symbols.insert(Dim(atom));
  });
  return symbols;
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
