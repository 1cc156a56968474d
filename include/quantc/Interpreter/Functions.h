// Elementary functions as fixed sequences of float operations. The interpreter runs them and the
// code generator emits them, so every target gives the same bits. tools/fit_polynomials.py prints
// the coefficients, and docs/numerics.md gives the errors.

#ifndef QUANTC_INTERPRETER_FUNCTIONS_H
#define QUANTC_INTERPRETER_FUNCTIONS_H

#include <initializer_list>
#include <limits>

namespace mlir::qc {

/// Adding this to a float below 2^22 rounds it to a whole number, which lands in the low bits.
inline constexpr float kRoundingShift = 0x1.8p23F;
/// The lanes in which a row is reduced, whatever the width of the processor's vectors.
inline constexpr int kLanes = 16;

/// `Arithmetic` has a type `Float` and these members: constant, add, sub, mul, div, fma, abs,
/// copySign, ifLess(a, b, then, otherwise), and addToExponent(x, n + kRoundingShift).
template <typename Arithmetic>
class Functions {
public:
  using Float = typename Arithmetic::Float;

  explicit Functions(Arithmetic arithmetic) : m(arithmetic) {}

  Float exp(Float x) {
    Float shifted = m.fma(x, constant(0x1.715476p0F), constant(kRoundingShift));
    Float n = m.sub(shifted, constant(kRoundingShift));
    // ln 2 comes in two parts, of which the first multiplies without error.
    Float r = m.fma(n, constant(-0x1.63p-1F), x);
    r = m.fma(n, constant(0x1.bd0106p-13F), r);
    Float p = polynomial(
        r, {0.00138436642F, 0.00837415829F, 0.0416680016F, 0.166664317F, 0.49999994F, 1.0F, 1.0F});
    Float y = m.addToExponent(p, shifted);
    Float overflowOrNan = m.add(x, constant(std::numeric_limits<float>::infinity()));
    y = m.ifLess(x, constant(88.72283F), y, overflowOrNan);
    return m.ifLess(x, constant(-87.3365F), constant(0), y);
  }

  Float erf(Float x) {
    Float p = polynomial(m.mul(x, x), {7.8538098e-05F, -0.000801017974F, 0.00518832635F,
                                       -0.026853811F, 0.112835854F, -0.37612626F, 0.128379166F});
    Float near = m.fma(p, x, x);
    Float a = m.abs(x);
    Float logTail =
        polynomial(atMost(a, 4), {0.000267729192F, -0.00424098223F, 0.0314585306F, -0.148651734F,
                                  -0.920764744F, -1.62597525F, -0.000510265003F});
    Float far = m.copySign(m.sub(constant(1), exp2(logTail)), x);
    return m.ifLess(constant(1), a, far, near);
  }

  Float tanh(Float x) {
    Float square = m.mul(x, x);
    Float p = polynomial(
        square, {-0.00570493378F, 0.0206390414F, -0.0537397005F, 0.133314416F, -0.333332807F});
    Float a = m.abs(x);
    Float near = m.fma(m.mul(p, square), a, a);
    Float growth = m.add(exp(m.add(a, a)), constant(1));
    Float far = m.sub(constant(1), m.div(constant(2), growth));
    return m.copySign(m.ifLess(a, constant(0.625F), near, far), x);
  }

  /// `max(x, 0) - |x| * Q(|x|)`, where Q is the upper tail of the normal distribution.
  Float gelu(Float x) {
    Float a = atMost(m.abs(x), 9);
    Float logTail =
        polynomial(a, {6.11965652e-06F, -3.24829161e-05F, -0.000494691019F, 0.0075082439F,
                       -0.0527846515F, -0.459120303F, -1.15111494F, -0.999999821F});
    Float positive = m.ifLess(x, constant(0), constant(0), x);
    return m.fma(m.mul(a, constant(-1)), exp2(logTail), positive);
  }

private:
  Float constant(float value) { return m.constant(value); }

  /// NaN gives the limit.
  Float atMost(Float x, float limit) { return m.ifLess(x, constant(limit), x, constant(limit)); }

  /// Horner's rule, from the highest power.
  Float polynomial(Float x, std::initializer_list<float> coefficients) {
    Float sum = constant(*coefficients.begin());
    for (const float *next = coefficients.begin() + 1; next != coefficients.end(); ++next)
      sum = m.fma(sum, x, constant(*next));
    return sum;
  }

  /// Requires a result that is a normal float.
  Float exp2(Float x) {
    Float shifted = m.add(x, constant(kRoundingShift));
    Float r = m.sub(x, m.sub(shifted, constant(kRoundingShift)));
    Float p = polynomial(
        r, {0.00132647355F, 0.00967151765F, 0.0555073395F, 0.240222424F, 0.693147004F, 1.0F});
    return m.addToExponent(p, shifted);
  }

  Arithmetic m;
};

} // namespace mlir::qc

#endif
