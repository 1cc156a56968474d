// Elementary functions as fixed sequences of float operations. The interpreter runs them and the
// code generator emits them, so every target gives the same bits. tools/fit_polynomials.py prints
// the coefficients, and docs/numerics.md gives the errors.

#ifndef QUANTC_INTERPRETER_FUNCTIONS_H
#define QUANTC_INTERPRETER_FUNCTIONS_H

#include "quantc/Interpreter/Sine.h"

namespace mlir::qc {

inline constexpr float kRoundingShift = kRoundingShiftOf<float>;

/// What each NaN becomes when it is cast to f16 and to bf16.
inline constexpr uint16_t kHalfNanBits = 0x7e00, kBFloatNanBits = 0x7fc0;

/// The largest magnitude of a byte that `qc.block_dense` rounds its left operand to.
inline constexpr float kLargestBlockByte = 127;

/// The lanes in which a row is reduced, whatever the width of the processor's vectors.
inline constexpr int kLanes = 16;

/// The functions of f32. Arithmetic.h says what `Arithmetic` provides.
template <typename Arithmetic>
class Functions {
public:
  using Float = typename Arithmetic::Float;

  explicit Functions(Arithmetic arithmetic) : m(arithmetic) {}

  struct Box {
    Float top, left, bottom, right;
  };

  /// The intersection over union of two boxes, or minus infinity if they do not overlap.
  Float overlap(const Box &a, const Box &b) {
    auto share = [&](Float lowA, Float lowB, Float highA, Float highB) {
      Float length = m.sub(m.ifLess(highA, highB, highA, highB), m.ifLess(lowA, lowB, lowB, lowA));
      return m.ifLess(constant(0), length, length, constant(0));
    };
    auto measure = [&](const Box &box) {
      Float height = m.sub(box.bottom, box.top);
      return m.mul(height, m.sub(box.right, box.left));
    };
    Float height = share(a.top, b.top, a.bottom, b.bottom);
    Float shared = m.mul(height, share(a.left, b.left, a.right, b.right)), area = measure(a);
    Float ratio = m.div(shared, m.sub(m.add(area, measure(b)), shared));
    return m.ifLess(constant(0), shared, ratio, constant(-std::numeric_limits<float>::infinity()));
  }

  Float exp(Float x) {
    auto [p, shifted] = splitExp(x, kRoundingShift);
    Float y = m.addToExponent(p, shifted);
    Float overflowOrNan = m.add(x, constant(std::numeric_limits<float>::infinity()));
    y = m.ifLess(x, constant(88.72283F), y, overflowOrNan);
    return m.ifLess(x, constant(kLeastExponent), constant(0), y);
  }

  /// The same bits as `exp` in fewer operations, for an `x` that is at most zero, or NaN. With the
  /// exponent's bias in the shift, the power of two is a float, and multiplying by it keeps a NaN.
  Float expOfNonPositive(Float x) {
    auto [p, shifted] = splitExp(x, kRoundingShift + 127);
    Float y = m.mul(p, m.addToExponent(constant(0), shifted));
    return m.ifLess(x, constant(kLeastExponent), constant(0), y);
  }

  /// The logarithm of the mantissa 1 + f is 2 * atanh(s), with s = f / (2 + f), by Taylor's series.
  Float log(Float x) {
    Float smallest = constant(std::numeric_limits<float>::min());
    Float normal = m.ifLess(x, smallest, m.mul(x, constant(0x1p23F)), x);
    Float n = m.nearestExponent(normal);
    Float f = m.sub(m.addToExponent(normal, m.sub(constant(kRoundingShift), n)), constant(1));
    n = m.ifLess(x, smallest, m.sub(n, constant(23)), n);
    Float s = m.div(f, m.add(f, constant(2)));
    Float square = m.mul(s, s);
    Float series = polynomial(square, {2.F / 9, 2.F / 7, 2.F / 5, 2.F / 3});
    Float y = m.fma(s, m.fma(series, square, m.mul(f, constant(-1))), f);
    y = m.fma(n, constant(-0x1.bd0106p-13F), y);
    y = m.fma(n, constant(0x1.63p-1F), y);
    Float infinity = constant(std::numeric_limits<float>::infinity());
    y = m.ifLess(x, infinity, y, x);
    Float nan = constant(std::numeric_limits<float>::quiet_NaN());
    Float outside = m.ifLess(x, constant(0), nan, m.sub(x, infinity));
    return m.ifLess(constant(0), x, y, outside);
  }

  Float sin(Float x) { return Sine<float, Arithmetic>(m).afterQuarterTurns(x, 0); }
  Float cos(Float x) { return Sine<float, Arithmetic>(m).afterQuarterTurns(x, 1); }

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
  /// The exponential of anything less is subnormal.
  static constexpr float kLeastExponent = -87.3365F;

  Float constant(float value) { return m.constant(value); }

  /// `min(x, limit)`, where NaN gives the limit.
  Float atMost(Float x, float limit) { return m.ifLess(x, constant(limit), x, constant(limit)); }

  Float polynomial(Float x, std::initializer_list<float> coefficients) {
    return evaluatePolynomial(m, x, coefficients);
  }

  /// Returns `p` and `n + shift` such that `exp(x) = p * 2^n`. The factor has 24 significant bits,
  /// so rounding to `n` never meets a tie, and an odd shift gives the same `n` as an even one.
  std::array<Float, 2> splitExp(Float x, float shift) {
    Float shifted = m.fma(x, constant(0x1.715476p0F), constant(shift));
    Float n = m.sub(shifted, constant(shift));
    // ln 2 comes in two parts, of which the first multiplies without error.
    Float r = m.fma(n, constant(-0x1.63p-1F), x);
    r = m.fma(n, constant(0x1.bd0106p-13F), r);
    Float p = polynomial(
        r, {0.00138436642F, 0.00837415829F, 0.0416680016F, 0.166664317F, 0.49999994F, 1.0F, 1.0F});
    return {p, shifted};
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
