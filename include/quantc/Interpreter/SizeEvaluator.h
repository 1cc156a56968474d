// Symbolic evaluation of the small tensors with which models compute shapes.

#ifndef QUANTC_INTERPRETER_SIZEEVALUATOR_H
#define QUANTC_INTERPRETER_SIZEEVALUATOR_H

#include "quantc/Interpreter/Tensor.h"
#include "llvm/ADT/StringSet.h"

#include <set>

namespace mlir::qc {

/// Python's `a // b` and `a % b`. For a divisor of zero they give 0 and `a`.
Dim floorQuotient(const Dim &a, const Dim &b);
inline Dim floorRemainder(const Dim &a, const Dim &b) { return a - floorQuotient(a, b) * b; }

/// Whether the op may compute one integer by wrapping, as a hash does. Where its operands come from
/// data, a formula cannot stand for it.
bool mayWrap(Operation *op);

/// An integer or a float that follows from the sizes of the inputs.
struct Fraction {
  /// How close a float is to the fraction. Unless it is exact, it still lies between the same two
  /// whole numbers, so rounding it down or up can give an exact size again.
  enum class Accuracy : uint8_t {
    Exact,
    /// A constant such as 0.7, which is the float nearest to the fraction.
    Literal,
    /// The result of one division or multiplication.
    RoundedOnce,
    /// Such a result, to which a whole number was added.
    RoundedTwice
  };

  Dim numerator, denominator = 1;
  Accuracy accuracy = Accuracy::Exact;
  /// Whether the float can be off to this side even where the fraction is a whole number.
  bool mayBeBelow = false, mayBeAbove = false;
  /// The accuracy holds if none of these is negative. They keep sizes within a float's precision.
  std::set<Dim> margins = {};
};
using Fractions = SmallVector<Fraction, 1>;

/// Evaluates integer and float tensors to formulas of sizes. It caches its results, so it must be
/// told of any change to the values that it has seen.
class SizeEvaluator {
public:
  /// The integers in row-major order, if they follow from the sizes of the inputs.
  std::optional<Dims> evaluate(Value value);
  /// The same, also for floats that are whole numbers.
  std::optional<Dims> evaluateWhole(Value value);
  /// `max(ceil(span / step), 0)` for one float, if that follows from the sizes of the inputs.
  std::optional<Dim> countSteps(Value span, double step);
  /// What a run must check for the results so far to hold: none of these may be negative. Each is
  /// returned once.
  Dims takeMargins() { return std::exchange(scopes.back().newMargins, {}); }

  /// Proves more than Dim::isKnownNonNegative, such as that `7 * floordiv(n + 6, 7) - n` is not
  /// negative. That function cannot be made stronger, since it decides the canonical form of the
  /// sizes in stored files.
  bool isNonNegative(const Dim &dim, int depth = 0) const;
  /// Dim::min and Dim::max, simplified by such proofs.
  Dim min(const Dim &a, const Dim &b) const;
  Dim max(const Dim &a, const Dim &b) const;
  /// 1 if `a < b`, and otherwise 0.
  Dim isLess(const Dim &a, const Dim &b) const;
  /// Rounds toward zero, as `qc.div` does.
  Dim truncatedQuotient(const Dim &a, const Dim &b) const;
  /// What an elementwise op makes of these integers, if a size can express it.
  std::optional<Dim> combineIntegers(Operation *op, ArrayRef<Dim> x) const;

  /// Supplies the elements of a value that cannot be evaluated, such as module state.
  void assume(Value value, const Tensor &elements);
  /// The same for integers that have become late sizes.
  void assumeSizes(Value value, ArrayRef<Dim> elements, bool onlyInRegion);
  /// Records that a float constant stands for a double, with which the source may compute.
  void assumeDouble(Value value, double number);
  /// Records that an expression is the size of an axis, and so is never negative.
  void assumeSize(const Dim &size) { scopes.back().axisSizes.insert(size); }
  /// Applies a substitution that was made in the function to the cached results.
  void substitute(const Dim::Atom &atom, const Dim &value);

  /// A branch or a loop's body may not run. So what is assumed, checked or concluded between these
  /// two calls is forgotten after the second.
  void enterRegion();
  void leaveRegion();

private:
  /// What holds in one region, and in those inside it.
  struct Facts {
    std::set<Dim> axisSizes, allMargins;
    Dims newMargins;
    /// The entries of `known` that may rest on these facts.
    SmallVector<Value> evaluated;
    /// The entries of `assumed` whose symbols are bound in the region.
    SmallVector<Value> bound;
  };

  std::optional<Fractions> evaluateElements(Value root);
  std::optional<Fractions> evaluateOp(Operation *op);
  std::optional<Fraction> combine(Operation *op, ArrayRef<Fraction> operands);
  void relyOn(const Fraction &number);

  DenseMap<Value, std::optional<Fractions>> known, assumed;
  /// The symbols of `assumeSizes`, which may have any magnitude.
  llvm::StringSet<> dataSymbols;
  SmallVector<Facts, 1> scopes = {Facts()};
};

} // namespace mlir::qc

#endif
