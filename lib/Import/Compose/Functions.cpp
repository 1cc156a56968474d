#include "quantc/Import/Compositions.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;

Expr compose::ceiling(Expr x) { return -floor(-x); }

Expr compose::truncate(Expr x) { return select(x < 0, ceiling(x), floor(x)); }

Expr compose::sign(Expr x) {
  return select(x > 0, 1, isUnsigned(x.getElement()) ? x : select(x < 0, -1, x));
}

Expr compose::sigmoid(Expr x) { return 1 / (1 + exp(-x)); }

Expr compose::logOfOnePlus(Expr x) {
  Expr rounded = 1 + x;
  // The quotient makes up for what the addition rounded away.
  return select(equal(rounded, 1), x, log(rounded) * x / (rounded - 1));
}

Expr compose::softplus(Expr x) { return max(x, 0) + logOfOnePlus(exp(-abs(x))); }

Expr compose::geluByTanh(Expr x) {
  return x * 0.5 * (tanh((x + x * x * x * 0.044715) * std::sqrt(2 / llvm::numbers::pi)) + 1);
}

Expr compose::leakyRelu(Expr x, Expr slope) { return select(x < 0, x * slope, x); }

Expr compose::elu(Expr x, double alpha) {
  // exp(x) - 1, without the cancellation near zero.
  Expr half = tanh(x * 0.5);
  return select(x < 0, half * 2 / (1 - half) * alpha, x);
}

Expr compose::hardSigmoid(Expr x, double slope, double offset) {
  return min(max(x * slope + offset, 0), 1);
}

static Expr powerBySquaring(Expr base, uint64_t exponent) {
  if (exponent == 1)
    return base;
  Expr root = powerBySquaring(base, exponent / 2), square = root * root;
  return exponent % 2 ? square * base : square;
}

static Expr integerPower(Expr base, Expr exponent) {
  Expr result = base * 0 + 1, factor = base, bits = abs(exponent);
  for (unsigned bit = 0; bit < exponent.getElement().getIntOrFloatBitWidth(); ++bit) {
    result = select(equal(bits & 1, 0), result, result * factor);
    factor = factor * factor;
    bits = bits / 2;
  }
  return select((exponent < 0) & differ(abs(base), 1), 0, result);
}

static Expr floatPower(Expr base, Expr exponent) {
  Expr isOne = equal(exponent, 0) | equal(abs(base), 1);
  Expr magnitude = select(isOne, 1, exp(exponent * log(abs(base))));
  Expr isWhole = equal(floor(exponent), exponent);
  Expr isOdd = isWhole & differ(floor(exponent * 0.5) * 2, exponent);
  Expr hasSign = (base < 0) | (1 / base < 0);
  Expr isReal = isWhole | equal(base, -HUGE_VAL);
  Expr result = select(hasSign & isOdd, -magnitude, magnitude);
  return select(base < 0, select(isReal, result, NAN), result);
}

Expr compose::power(Expr base, Expr exponent) {
  constexpr double kMaxUnrolled = 64;
  Composer &c = base.getComposer();
  bool isFloat = base.getElement().isF32();
  double known = evaluateScalar(exponent).value_or(0);
  auto widen = [&](Expr result) {
    return base.with(c.reshape(result, broadcastDims(getDims(base), getDims(exponent))));
  };
  if (isFloat && std::abs(known) == 0.5)
    return widen(known > 0 ? sqrt(base) : 1 / sqrt(base));
  if (known == std::floor(known) && known != 0 && std::abs(known) <= kMaxUnrolled &&
      (isFloat || known > 0))
    return widen(powerBySquaring(known > 0 ? base : 1 / base, std::llabs(std::llround(known))));
  if (isFloat)
    return floatPower(base, exponent.cast(c.getF32Type()));
  if (exponent.getElement().isInteger())
    return integerPower(base, exponent);
  Expr real = floatPower(base.cast(c.getF32Type()), exponent).cast(base.getElement());
  return select(equal(floor(exponent), exponent), integerPower(base, exponent.cast(c.getI64Type())),
                real);
}

/// The remainder of a float division is exact, and each one gains 23 bits. Multiples of the divisor
/// come first, so that no quotient overflows.
static Expr floatRemainder(Expr dividend, Expr divisor) {
  Composer &c = dividend.getComposer();
  Expr rest = abs(dividend) + (dividend - dividend), unit = abs(divisor);
  for (Expr modulus : {unit * 0x1p100 * 0x1p100, unit * 0x1p100, unit}) {
    for (int turn = 0; turn < 6; ++turn) {
      Value next = c.combine<MulAddOp>(-floor(rest / modulus), modulus, rest);
      rest = select(equal(modulus, INFINITY), rest, rest.with(next));
    }
  }
  return select(dividend < 0, -rest, rest);
}

/// The remainders as formulas, if both operands are short lists of sizes. Otherwise null.
static Value takeRemainderOfSizes(Expr dividend, Expr divisor, bool floors) {
  Composer &c = dividend.getComposer();
  SizeEvaluator &sizes = c.getDraft().sizes;
  Dims dims = broadcastDims(getDims(dividend), getDims(divisor));
  std::optional<Dims> lhs = sizes.evaluateWhole(dividend), rhs = sizes.evaluateWhole(divisor);
  if (dims.size() > 1 || !lhs || !rhs || dividend.getElement() != divisor.getElement() ||
      !broadcastsTo(getDims(divisor), dims) ||
      (product(*lhs).getConstant() && product(*rhs).getConstant()))
    return {};
  Dims rests;
  for (int64_t i : llvm::seq(product(dims).getConstant().value_or(0))) {
    const Dim &a = (*lhs)[i % lhs->size()], &b = (*rhs)[i % rhs->size()];
    // A float's remainder could be NaN or -0, which no size is.
    if (dividend.getElement().isF32() && !(sizes.isNonNegative(a) && sizes.isNonNegative(b - 1)))
      return {};
    rests.push_back(floors ? floorRemainder(a, b) : a - sizes.truncatedQuotient(a, b) * b);
  }
  return c.cast(c.reshape(c.sizeList(rests), dims), dividend.getElement());
}

Expr compose::modulo(Expr dividend, Expr divisor, bool floors) {
  if (Value rests = takeRemainderOfSizes(dividend, divisor, floors))
    return dividend.with(rests);
  Expr rest = dividend.getElement().isF32() ? floatRemainder(dividend, divisor)
                                            : dividend - dividend / divisor * divisor;
  if (!floors)
    return rest;
  return select(differ(rest, 0) & ((rest < 0) ^ (divisor < 0)), rest + divisor, rest);
}
