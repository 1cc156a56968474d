#include "FloatSizes.h"

#include "quantc/Dialect/Ops.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::float_sizes;

using Accuracy = Fraction::Accuracy;
using Result = std::optional<Fraction>;

/// A float holds each whole number up to this. Rounding a quotient with such a numerator cannot
/// move it to or past a whole number.
static constexpr int64_t kMaxExact = (1 << 24) - 1;
/// The same for up to three roundings: of a constant, of a product with it, and of a sum.
static constexpr int64_t kMaxRounded = 1 << 21;
static constexpr int64_t kMaxDenominator = 1024;

static bool isUnrounded(const Fraction &x) { return x.accuracy == Accuracy::Exact; }
bool float_sizes::isWhole(const Fraction &x) { return isUnrounded(x) && x.denominator == 1; }

/// Gives the result its operands' margins, and margins that keep its numerator within `limit`.
static Result limited(Fraction result, ArrayRef<Fraction> operands, int64_t limit) {
  for (const Fraction &operand : operands)
    result.margins.insert(operand.margins.begin(), operand.margins.end());
  for (const Dim &margin : {limit - result.numerator, limit + result.numerator}) {
    if (margin.isKnownNegative())
      return std::nullopt;
    if (!margin.isKnownNonNegative())
      result.margins.insert(margin);
  }
  if (!isUnrounded(result))
    return result;
  if (result.denominator.getConstant() > kMaxExact)
    return std::nullopt;
  if (std::optional<Dim> whole = result.numerator.divideExactly(result.denominator))
    result.numerator = *whole, result.denominator = 1;
  return result;
}

Result float_sizes::fromNumber(double number) {
  if (!(std::abs(number) <= kMaxExact))
    return std::nullopt;
  auto single = static_cast<float>(number);
  for (int64_t denominator = 1; denominator <= kMaxDenominator; ++denominator) {
    auto q = static_cast<double>(denominator);
    double p = std::round(number * q);
    Fraction fraction = {static_cast<int64_t>(p), denominator};
    if (std::fma(number, q, -p) == 0 && number == single)
      return fraction;
    if (p == 0 || (number == single ? static_cast<float>(p / q) : p / q) != number)
      continue;
    // Where the true product is whole, a relative error up to a quarter of epsilon rounds away.
    fraction.accuracy = Accuracy::Literal;
    auto noteError = [&](double constant, double harmless) {
      double error = std::fma(constant, q, -p) / std::abs(p);
      fraction.mayBeBelow |= error < -harmless;
      fraction.mayBeAbove |= error > harmless;
    };
    noteError(single, 0x1p-25);
    if (number != single)
      noteError(number, 0x1p-54);
    return fraction;
  }
  return std::nullopt;
}

Fraction float_sizes::fromInteger(const Dim &integer) {
  return {integer, 1, Accuracy::Exact, false, false, {kMaxExact - integer, kMaxExact + integer}};
}

Fraction float_sizes::negate(Fraction x) {
  x.numerator = 0 - x.numerator;
  std::swap(x.mayBeBelow, x.mayBeAbove);
  return x;
}

Result float_sizes::roundDown(const Fraction &x) {
  if (x.mayBeBelow)
    return std::nullopt;
  return Fraction{
      floorQuotient(x.numerator, x.denominator), 1, Accuracy::Exact, false, false, x.margins};
}

static Result roundToEven(const Fraction &x) {
  if (!isUnrounded(x))
    return std::nullopt;
  Dim doubled = x.numerator * 2 + x.denominator, unit = x.denominator * 2;
  Dim nearest = floorQuotient(doubled, unit);
  Dim isTie = 1 - Dim::min(floorRemainder(doubled, unit), 1);
  return limited({nearest - isTie * floorRemainder(nearest, 2)}, x, kMaxExact);
}

static Result add(const Fraction &a, const Fraction &b) {
  if (isUnrounded(a) && isUnrounded(b)) {
    // Both denominators are powers of two.
    Dim common = Dim::max(a.denominator, b.denominator);
    auto scale = [&](const Fraction &x) {
      return x.numerator * Dim::floorDiv(common, x.denominator);
    };
    return limited({scale(a) + scale(b), common}, {a, b}, kMaxExact);
  }
  const Fraction &whole = isWhole(a) ? a : b;
  Result sum = limited(isWhole(a) ? b : a, whole, kMaxRounded);
  if (!sum || !isWhole(whole) || sum->accuracy != Accuracy::RoundedOnce)
    return std::nullopt;
  sum->numerator = sum->numerator + whole.numerator * sum->denominator;
  sum->accuracy = Accuracy::RoundedTwice;
  return limited(*sum, {}, kMaxRounded);
}

static Result multiply(const Fraction &a, const Fraction &b, const SizeEvaluator &sizes) {
  Fraction result = {a.numerator * b.numerator, a.denominator * b.denominator};
  if (isUnrounded(a) && isUnrounded(b))
    return limited(result, {a, b}, kMaxExact);
  const Fraction &size = isUnrounded(a) ? a : b, &literal = isUnrounded(a) ? b : a;
  if (!isUnrounded(size) || literal.accuracy != Accuracy::Literal)
    return std::nullopt;
  bool mayFlip = !sizes.isNonNegative(size.numerator);
  result.accuracy = Accuracy::RoundedOnce;
  result.mayBeBelow = literal.mayBeBelow || (mayFlip && literal.mayBeAbove);
  result.mayBeAbove = literal.mayBeAbove || (mayFlip && literal.mayBeBelow);
  return limited(result, size, kMaxRounded);
}

static Result divide(const Fraction &a, const Fraction &b) {
  if (!isUnrounded(a) || !isUnrounded(b) || b.numerator == 0)
    return std::nullopt;
  if (b.numerator.isKnownNegative())
    return divide(negate(a), negate(b));
  Fraction result = {a.numerator * b.denominator, a.denominator * b.numerator};
  if (!llvm::isPowerOf2_64(result.denominator.getConstant().value_or(0)))
    result.accuracy = Accuracy::RoundedOnce;
  result.margins.insert(b.numerator - 1);
  return limited(result, {a, b}, kMaxExact);
}

Result float_sizes::apply(Operation *op, ArrayRef<Fraction> x, const SizeEvaluator &sizes) {
  auto choose = [&](bool isMin) -> Result {
    if (!isUnrounded(x[0]) || !isUnrounded(x[1]))
      return std::nullopt;
    Dim a = x[0].numerator * x[1].denominator, b = x[1].numerator * x[0].denominator;
    return limited({isMin ? sizes.min(a, b) : sizes.max(a, b), x[0].denominator * x[1].denominator},
                   x, kMaxExact);
  };
  return TypeSwitch<Operation *, Result>(op)
      .Case([&](NegOp) { return negate(x[0]); })
      .Case([&](FloorOp) { return roundDown(x[0]); })
      .Case([&](RoundOp) { return roundToEven(x[0]); })
      .Case([&](AddOp) { return add(x[0], x[1]); })
      .Case([&](SubOp) { return add(x[0], negate(x[1])); })
      .Case([&](MulOp) { return multiply(x[0], x[1], sizes); })
      .Case([&](DivOp) { return divide(x[0], x[1]); })
      .Case<MinOp, MaxOp>([&](auto) { return choose(isa<MinOp>(op)); })
      .Case([&](SelectOp) -> Result {
        const Dim &condition = x[0].numerator;
        if (!isWhole(x[1]) || !isWhole(x[2]))
          return std::nullopt;
        return limited({condition * x[1].numerator + (1 - condition) * x[2].numerator}, x,
                       kMaxExact);
      })
      .Default(Result());
}
