// Symbolic tensor sizes.

#ifndef QUANTC_DIALECT_DIM_H
#define QUANTC_DIALECT_DIM_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace mlir::qc {

/// The most atoms in the expression for a size. Without a limit, each op could double it.
inline constexpr int64_t kMaxSizeFactors = 4096;

/// An integer that follows from the sizes of a model's inputs: a polynomial over atoms, kept in a
/// canonical form so that `==` finds `batch * seq * 12 * 32` equal to `384 * seq * batch`.
/// AffineExpr has neither a canonical product of symbols nor minimum and maximum.
///
/// Coefficients saturate, so a size that overflows stays too large to be accepted. A constant
/// allocates nothing, and the copies of any other size share its terms.
class Dim {
public:
  /// An indivisible factor: a symbol, or the quotient, minimum or maximum of two sizes.
  struct Atom {
    enum class Kind : uint8_t { Symbol, FloorDiv, Min, Max };
    Kind kind;
    /// Set for a symbol, which is never negative.
    std::string name;
    /// Set for the other kinds.
    std::shared_ptr<const Dim> lhs, rhs;

    static Atom symbol(StringRef name) { return {Kind::Symbol, name.str(), nullptr, nullptr}; }
    bool operator<(const Atom &other) const;
    bool operator==(const Atom &other) const;
  };
  /// A sorted product of atoms. The empty product is 1.
  using Monomial = std::vector<Atom>;
  /// Maps each monomial to its coefficient, which is never zero.
  using Terms = std::map<Monomial, int64_t>;

  Dim(int64_t value = 0) : constant(value) {}
  explicit Dim(const Atom &atom);
  Dim(const Dim &) = default;
  Dim(Dim &&) = default;
  /// Safe under self-move, which SmallVector does when it inserts an empty range.
  Dim &operator=(Dim other) noexcept {
    constant = other.constant;
    terms.swap(other.terms);
    return *this;
  }
  static Dim symbol(StringRef name) { return Dim(Atom::symbol(name)); }
  /// Rounds toward negative infinity. Division by zero gives zero.
  static Dim floorDiv(const Dim &lhs, const Dim &rhs);
  static Dim ceilDiv(const Dim &lhs, const Dim &rhs) { return floorDiv(lhs + (rhs - 1), rhs); }
  /// The length of Python's `range(start, limit, step)`.
  static Dim countSteps(const Dim &start, const Dim &limit, int64_t step);
  static Dim min(const Dim &lhs, const Dim &rhs);
  static Dim max(const Dim &lhs, const Dim &rhs);
  /// The first of the sizes that is not 1, or else 1. If they broadcast, this is the result.
  static Dim broadcast(ArrayRef<Dim> sizes);

  friend Dim operator+(const Dim &lhs, const Dim &rhs);
  friend Dim operator*(const Dim &lhs, const Dim &rhs);
  friend Dim operator-(const Dim &lhs, const Dim &rhs) { return lhs + rhs * -1; }
  friend bool operator==(const Dim &lhs, const Dim &rhs) {
    return lhs.terms && rhs.terms && lhs.terms != rhs.terms
               ? *lhs.terms == *rhs.terms
               : lhs.terms == rhs.terms && lhs.constant == rhs.constant;
  }
  friend bool operator!=(const Dim &lhs, const Dim &rhs) { return !(lhs == rhs); }
  /// An arbitrary order for containers; it does not compare values.
  friend bool operator<(const Dim &lhs, const Dim &rhs);
  // NOLINTNEXTLINE(readability-identifier-naming): found by LLVM's hashing.
  friend llvm::hash_code hash_value(const Dim &dim);

  Terms getTerms() const;
  std::optional<int64_t> getConstant() const {
    return terms ? std::nullopt : std::optional(constant);
  }
  /// The name, if this is one symbol and nothing more.
  std::optional<StringRef> getSymbol() const;
  /// The quotient, if the division of the polynomials leaves no remainder.
  std::optional<Dim> divideExactly(const Dim &divisor) const;
  bool isKnownNonNegative() const;
  bool isKnownNegative() const { return (Dim(-1) - *this).isKnownNonNegative(); }

  /// Visits every atom, nested ones too.
  void walk(function_ref<void(const Atom &)> visit) const;
  /// Whether `walk` visits an atom that is equal to `part`.
  bool mentions(const Dim &part) const;
  /// The number of atoms that `walk` visits.
  int64_t countFactors() const;
  /// Replaces each atom for which `replace` returns a value, and simplifies.
  Dim substitute(function_ref<std::optional<Dim>(const Atom &)> replace) const;
  Dim substitute(const Atom &atom, const Dim &value) const {
    return substitute(
        [&](const Atom &a) { return a == atom ? std::optional(value) : std::nullopt; });
  }

  /// The syntax of the `#qc.dims` attribute.
  std::string str() const;
  /// The text for messages. Each symbol is shown as its label, without quotes if it stands alone.
  std::string getLabel() const;

private:
  explicit Dim(Terms sum);

  /// The value if `terms` is null, and otherwise zero.
  int64_t constant = 0;
  std::shared_ptr<const Terms> terms;
};

/// The name by which users know a symbol. If a file gives one name to sizes that may differ, they
/// become the symbols `batch`, `batch#2` and so on, which all have the label `batch`.
StringRef getSymbolLabel(StringRef name);

std::set<Dim> collectSymbols(const Dim &dim);
/// The atom of a size that is one symbol.
inline Dim::Atom getAtom(const Dim &symbol) {
  return Dim::Atom::symbol(symbol.getSymbol().value_or(""));
}

using Dims = SmallVector<Dim, 4>;

Dim product(ArrayRef<Dim> dims);
/// Formats a shape for messages, as in `[batch, 384]`.
std::string formatDims(ArrayRef<Dim> dims);

} // namespace mlir::qc

#endif
