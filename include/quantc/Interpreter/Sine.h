// The sine of any float or double.

#ifndef QUANTC_INTERPRETER_SINE_H
#define QUANTC_INTERPRETER_SINE_H

#include "quantc/Interpreter/Arithmetic.h"

namespace mlir::qc {

/// tools/fit_polynomials.py prints the pieces of pi / 2 and of 2 / pi.
template <typename Number>
struct SineConstants;

template <>
struct SineConstants<float> {
  /// Up to here, three pieces of pi / 2 reduce an angle well enough.
  static constexpr double kLargeAngle = 0x1p22;
  static constexpr std::array<double, 3> kQuarterTurn = {0x1.921fb6p0, -0x1.777a5cp-25,
                                                         -0x1.ee59dap-50};
  /// The pieces of 2 / pi are scaled by this, so that the last ones do not underflow.
  static constexpr double kScale = 0x1p80;
  static constexpr std::array<double, 7> kQuarterTurnsPerRadian = {
      0x1.45f306p+79, 0x1.b9391p+54,  0x1.529fc2p+28, 0x1.d5f47ep+2,
      -0x1.65912p-23, 0x1.b6c52cp-49, -0x1.9b0ef2p-74};
  static constexpr size_t kSeriesTerms = 4;
};

template <>
struct SineConstants<double> {
  static constexpr double kLargeAngle = 0x1p30;
  static constexpr std::array<double, 3> kQuarterTurn = {
      0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110};
  static constexpr double kScale = 0x1p200;
  static constexpr std::array<double, 21> kQuarterTurnsPerRadian = {
      0x1.45f306dc9c883p+199,  -0x1.6b01ec5417056p+145, -0x1.6447e493ad4cep+91,
      0x1.e21c820ff28b2p+37,   -0x1.508510ea79237p-18,  0x1.b8e909374b802p-74,
      -0x1.b6d115f62e6dep-128, -0x1.80f10a71a76b3p-183, 0x1.cfba208d7d4bbp-238,
      -0x1.2edec598e3f65p-294, -0x1.741037d8cdc54p-349, 0x1.cc1a99cfa4e42p-403,
      0x1.7e2ef7e4a0ec8p-458,  -0x1.da00087e99fc0p-518, -0x1.0d0ee74a5f593p-572,
      0x1.f6d367ecf27cbp-628,  0x1.36e9e8c7ecd3dp-685,  -0x1.00ae9456c229cp-739,
      -0x1.41a0e84c2f8c6p-796, -0x1.0eb5ada2b2809p-853, -0x1.0277039517bd5p-907};
  static constexpr size_t kSeriesTerms = 8;
};

template <typename Number, typename Arithmetic>
class Sine {
public:
  using Float = typename Arithmetic::Float;

  explicit Sine(Arithmetic arithmetic) : m(arithmetic) {}

  /// `sin(x + turns * pi / 2)`. Splits `x` into whole quarter turns and a rest, and takes Taylor's
  /// series of that.
  Float afterQuarterTurns(Float x, double turns) const {
    auto [n, rest] = m.ifRarelyLess(
        m.constant(Constants::kLargeAngle), m.abs(x), [&] { return reduceLarge(x); }, reduce(x));
    constexpr size_t kTerms = Constants::kSeriesTerms;
    Float square = m.mul(rest, rest);
    Float odd = evaluatePolynomial(m, square, getInverseFactorials<kTerms>(3, 2, -1));
    Float sine = m.fma(m.mul(odd, square), m.mul(rest, m.constant(-1)), rest);
    Float cosine = evaluatePolynomial(m, square, getInverseFactorials<kTerms + 2>(0, 2, -1));
    n = m.add(n, m.constant(turns));
    // One of -1, 0, 1 and 2.
    Float quadrant =
        m.fma(m.round(m.fma(n, m.constant(0.25), m.constant(-0.125))), m.constant(-4), n);
    Float isEven = m.abs(m.sub(m.abs(quadrant), m.constant(1)));
    Float y = m.ifLess(m.constant(0.5), isEven, sine, cosine);
    Float offCenter = m.abs(m.sub(quadrant, m.constant(0.5)));
    return m.ifLess(offCenter, m.constant(1), y, m.mul(y, m.constant(-1)));
  }

private:
  using Constants = SineConstants<Number>;
  using Pair = std::array<Float, 2>;

  /// The number of quarter turns, and the angle that is left.
  Pair reduce(Float x) const {
    Float shift = m.constant(kRoundingShiftOf<Number>);
    Float perRadian = m.constant(Constants::kQuarterTurnsPerRadian[0] / Constants::kScale);
    Float n = m.sub(m.fma(x, perRadian, shift), shift);
    for (double piece : Constants::kQuarterTurn)
      x = m.fma(n, m.constant(-piece), x);
    return {n, x};
  }

  /// The same for a large angle, modulo whole turns, by Payne and Hanek's method. The product with
  /// each piece of 2 / pi is exact as a sum of two numbers, and dropping their multiples of four is
  /// exact too. What remains is summed in twice the precision.
  Pair reduceLarge(Float x) const {
    Float scaled = m.mul(x, m.constant(1 / Constants::kScale));
    auto addProduct = [&](Pair total, Float piece) {
      for (Float part : multiplyExactly(m, scaled, piece)) {
        Float wholeTurns = m.round(m.mul(part, m.constant(0.25)));
        auto [sum, lost] = addExactly(m, total[0], m.fma(wholeTurns, m.constant(-4), part));
        total = {sum, m.add(total[1], lost)};
      }
      return total;
    };
    auto [high, low] =
        m.fold(Constants::kQuarterTurnsPerRadian, {m.constant(0), m.constant(0)}, addProduct);
    Float n = m.round(high), fraction = m.sub(high, n);
    Float quarterTurn = m.constant(Constants::kQuarterTurn[0]);
    Float small = m.fma(fraction, m.constant(Constants::kQuarterTurn[1]), m.mul(low, quarterTurn));
    return {n, m.fma(fraction, quarterTurn, small)};
  }

  Arithmetic m;
};

} // namespace mlir::qc

#endif
