// What the elementary functions are built from. They are templates on an `Arithmetic`, which either
// computes one number in the interpreter, or emits the same operations on vectors.
//
// An Arithmetic has a type `Float`, and these members:
//
//   constant, add, sub, mul, div, fma, abs, copySign
//   round(x)                          the nearest whole number, ties to even
//   ifLess(a, b, then, otherwise)
//   ifRarelyLess(a, b, compute, pair) the same for pairs; calls `compute` only if a lane needs it
//   fold(constants, pair, next)       a loop that replaces the pair with `next(pair, constant)`
//   nearestExponent(x)                the whole n for which a normal x / 2^n is within sqrt(2) of 1
//   addToExponent(x, n + kRoundingShiftOf)

#ifndef QUANTC_INTERPRETER_ARITHMETIC_H
#define QUANTC_INTERPRETER_ARITHMETIC_H

#include <array>
#include <cstdint>
#include <initializer_list>
#include <limits>

namespace mlir::qc {

/// The bits of a float or a double that lie below its exponent.
template <typename Number>
inline constexpr int kFractionBitsOf = std::numeric_limits<Number>::digits - 1;

/// Adding this to a number of less than a third of its magnitude rounds that number to an integer,
/// which lands in the low bits of the mantissa.
template <typename Number>
inline constexpr Number kRoundingShiftOf = Number{1.5} * (int64_t{1} << kFractionBitsOf<Number>);

/// The bits of sqrt(1/2), the mantissa at which nearestExponent goes to the next exponent.
template <typename Number>
inline constexpr int64_t kRootHalfBitsOf = sizeof(Number) == 4 ? 0x3f3504f3 : 0x3fe6a09e667f3bcd;

/// Horner's rule, from the highest power.
template <typename Arithmetic, typename Coefficients>
auto evaluatePolynomial(const Arithmetic &m, typename Arithmetic::Float x,
                        const Coefficients &coefficients) {
  auto sum = m.constant(*coefficients.begin());
  for (auto next = coefficients.begin() + 1; next != coefficients.end(); ++next)
    sum = m.fma(sum, x, m.constant(*next));
  return sum;
}

/// The rounded sum, and exactly what that rounding lost: Knuth's TwoSum.
template <typename Arithmetic, typename Float>
std::array<Float, 2> addExactly(const Arithmetic &m, Float a, Float b) {
  Float sum = m.add(a, b), fromB = m.sub(sum, a), lostOfA = m.sub(a, m.sub(sum, fromB));
  return {sum, m.add(lostOfA, m.sub(b, fromB))};
}

/// The same for a product.
template <typename Arithmetic, typename Float>
std::array<Float, 2> multiplyExactly(const Arithmetic &m, Float a, Float b) {
  Float product = m.mul(a, b);
  return {product, m.fma(a, b, m.mul(product, m.constant(-1)))};
}

/// `sign^k / (first + step * k)!` for each k below `Count`, from the last: a Taylor series.
template <size_t Count>
constexpr std::array<double, Count> getInverseFactorials(int first, int step, double sign = 1) {
  std::array<double, Count> coefficients = {};
  double factorial = 1, numerator = 1;
  for (int n = 1, k = 0; k < static_cast<int>(Count); ++k, numerator *= sign) {
    for (; n <= first + step * k; ++n)
      factorial *= n;
    coefficients[Count - 1 - k] = numerator / factorial;
  }
  return coefficients;
}

} // namespace mlir::qc

#endif
