// The elementary functions of f64, as Functions.h has those of f32. They are plain series, written
// for accuracy and not for speed.

#ifndef QUANTC_INTERPRETER_DOUBLEFUNCTIONS_H
#define QUANTC_INTERPRETER_DOUBLEFUNCTIONS_H

#include "quantc/Interpreter/Sine.h"
#include "llvm/Support/MathExtras.h"

namespace mlir::qc {

template <typename Arithmetic>
class DoubleFunctions {
public:
  using Float = typename Arithmetic::Float;

  explicit DoubleFunctions(Arithmetic arithmetic) : m(arithmetic) {}

  Float exp(Float x) { return expOfSum({x, m.constant(0)}); }
  Float log(Float x) { return logAsSum(x)[0]; }
  Float sin(Float x) { return Sine<double, Arithmetic>(m).afterQuarterTurns(x, 0); }
  Float cos(Float x) { return Sine<double, Arithmetic>(m).afterQuarterTurns(x, 1); }

  /// Until its last rounding, the error is below half of the result's last bit. So a result that a
  /// double holds is exact.
  Float pow(Float base, Float exponent) {
    auto [high, low] = logAsSum(base);
    auto [product, lost] = multiplyExactly(m, exponent, high);
    return expOfSum({product, m.fma(exponent, low, lost)});
  }

  /// `g / (g + 2)`, where `g = exp(2 x) - 1`.
  Float tanh(Float x) {
    Float size = m.abs(x);
    Exponential e = splitExponential({m.add(size, size), m.constant(0)});
    Float power = timesPowerOfTwo(m.constant(1), e.n);
    Float growth = m.fma(m.add(e.linear, e.rest), power, m.sub(power, m.constant(1)));
    Float y = m.div(growth, m.add(growth, m.constant(2)));
    return m.copySign(m.ifLess(m.constant(20), size, m.constant(1), y), x);
  }

  /// `2 / sqrt(pi) * x * exp(-x^2) * (1 + 2 x^2 / 3 * (1 + 2 x^2 / 5 * (...)))`, in which nothing
  /// cancels.
  Float erf(Float x) {
    std::array<double, 100> divisors = {};
    for (size_t k = 0; k < divisors.size(); ++k)
      divisors[k] = static_cast<double>(divisors.size() - k) + 0.5;
    Float size = m.abs(x), square = m.mul(x, x), one = m.constant(1);
    Float series = m.fold(divisors, {one, square}, [&](Pair state, Float divisor) {
      return Pair{m.fma(m.div(state[1], divisor), state[0], one), state[1]};
    })[0];
    Float factor =
        m.mul(m.mul(series, exp(negate(square))), m.constant(2 * llvm::numbers::inv_sqrtpi));
    Float y = m.mul(size, factor);
    return m.copySign(m.ifLess(m.constant(6), size, one, m.ifLess(one, y, one, y)), x);
  }

  Float gelu(Float x) {
    Float twiceShare = m.add(erf(m.mul(x, m.constant(llvm::numbers::inv_sqrt2))), m.constant(1));
    return m.ifLess(x, m.constant(-9), m.constant(0), m.mul(m.mul(x, m.constant(0.5)), twiceShare));
  }

private:
  /// A double-double number: the sum of two, of which the second is below the first one's last bit.
  using Pair = std::array<Float, 2>;

  /// `2^n * (1 + linear + rest)`.
  struct Exponential {
    Float n, linear, rest;
  };

  static constexpr double kInfinity = std::numeric_limits<double>::infinity();
  static constexpr double kLn2 = 0x1.62e42fefa39efp-1, kLn2Rest = 0x1.abc9e3b39803fp-56;

  Float negate(Float x) { return m.mul(x, m.constant(-1)); }

  /// Requires a result that is a normal double.
  Float timesPowerOfTwo(Float x, Float n) {
    return m.addToExponent(x, m.add(n, m.constant(kRoundingShiftOf<double>)));
  }

  Exponential splitExponential(Pair x) {
    Float n = m.round(m.mul(x[0], m.constant(llvm::numbers::log2e)));
    auto [r, lost] =
        addExactly(m, m.fma(n, m.constant(-kLn2), x[0]), m.fma(n, m.constant(-kLn2Rest), x[1]));
    Float series = evaluatePolynomial(m, r, getInverseFactorials<13>(2, 1));
    return {n, r, m.fma(m.mul(r, r), series, m.fma(lost, r, lost))};
  }

  Float expOfSum(Pair x) {
    Exponential e = splitExponential(x);
    auto [sum, lost] = addExactly(m, m.constant(1), e.linear);
    // In two steps, so that the result can overflow or be subnormal.
    Float half = m.round(m.mul(e.n, m.constant(0.5)));
    Float y = timesPowerOfTwo(m.add(sum, m.add(lost, e.rest)), half);
    y = m.mul(y, timesPowerOfTwo(m.constant(1), m.sub(e.n, half)));
    Float overflowOrNan = m.add(x[0], m.constant(kInfinity));
    y = m.ifLess(x[0], m.constant(710), y, overflowOrNan);
    return m.ifLess(x[0], m.constant(-746), m.constant(0), y);
  }

  /// The logarithm of a mantissa `1 + f` near one is `2 atanh(s) = 2 s + 2 s^3 / 3 + ...`, with `s
  /// = f / (2 + f)`. The first two terms are taken in twice the precision.
  Pair logOfMantissa(Float mantissa) {
    Float f = m.sub(mantissa, m.constant(1));
    auto [divisor, divisorRest] = addExactly(m, m.constant(2), f);
    Float s = m.div(f, divisor), minusS = negate(s);
    Float sRest = m.div(m.fma(minusS, divisorRest, m.fma(minusS, divisor, f)), divisor);

    auto [square, squareRest] = multiplyExactly(m, s, s);
    auto [cube, cubeRest] = multiplyExactly(m, square, s);
    auto [second, secondRest] = multiplyExactly(m, cube, m.constant(2.0 / 3));
    // Corrects for the rounding of 2/3 to a double, whose relative error is 2^-54.
    secondRest = m.fma(second, m.constant(0x1p-54), secondRest);
    secondRest = m.fma(m.fma(squareRest, s, cubeRest), m.constant(2.0 / 3), secondRest);

    std::array<double, 11> coefficients = {};
    for (size_t k = 0; k < coefficients.size(); ++k)
      coefficients[k] = 1 / (static_cast<double>(coefficients.size() - k) + 1.5);
    Float rest =
        m.fma(m.mul(cube, square), evaluatePolynomial(m, square, coefficients), secondRest);
    // The series has the slope 2 + 2 s^2 + 2 s^4 + ...
    Float halfSlope = m.fma(square, m.add(square, m.constant(1)), m.constant(1));
    rest = m.fma(m.add(sRest, sRest), halfSlope, rest);
    auto [sum, lost] = addExactly(m, m.add(s, s), second);
    return {sum, m.add(lost, rest)};
  }

  Pair logAsSum(Float x) {
    Float smallest = m.constant(std::numeric_limits<double>::min());
    Float normal = m.ifLess(x, smallest, m.mul(x, m.constant(0x1p52)), x);
    Float n = m.nearestExponent(normal);
    auto [near, nearRest] = logOfMantissa(timesPowerOfTwo(normal, negate(n)));
    n = m.ifLess(x, smallest, m.sub(n, m.constant(52)), n);
    auto [far, farRest] = multiplyExactly(m, n, m.constant(kLn2));
    auto [sum, lost] = addExactly(m, far, near);
    Float rest = m.add(m.add(lost, m.fma(n, m.constant(kLn2Rest), farRest)), nearRest);
    auto [y, yRest] = addExactly(m, sum, rest);

    Float infinity = m.constant(kInfinity), zero = m.constant(0);
    Float nan = m.constant(std::numeric_limits<double>::quiet_NaN());
    Float outside = m.ifLess(x, zero, nan, m.sub(x, infinity));
    return {m.ifLess(zero, x, m.ifLess(x, infinity, y, x), outside), yRest};
  }

  Arithmetic m;
};

} // namespace mlir::qc

#endif
