#include "quantc/Builder/Compositions.h"

#include "quantc/Interpreter/Rewriting.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;

Expr compose::convert(Expr x, Type element) {
  Composer &c = x.getComposer();
  if (isHalf(element))
    return x.cast(c.getF32Type()).cast(element).cast(c.getF32Type());
  if (!isReal(x.getElement()) || !element.isInteger() || element.isInteger(1))
    return x.cast(element);
  return x.with(c.create<CastOp>(x, element, /*wrapping=*/true));
}

Expr compose::exponential(Expr x) {
  if (!x.getElement().isF32())
    return exp(x);
  constexpr double kShift = 64;
  Expr isTiny = x < -87;
  Expr shifted = exp(select(isTiny, x + kShift, x));
  return shifted * select(isTiny, std::exp(-kShift), 1);
}

Expr compose::ceiling(Expr x) { return -floor(-x); }

Expr compose::truncate(Expr x) { return select(x < 0, ceiling(x), floor(x)); }

Expr compose::sign(Expr x) {
  return select(x > 0, 1, isUnsigned(x.getElement()) ? x : select(x < 0, -1, x));
}

Expr compose::sigmoid(Expr x) { return 1 / (1 + exp(-x)); }

Expr compose::logOfOnePlus(Expr x) {
  Expr rounded = 1 + x;
  // Multiplying by `x / (rounded - 1)` corrects the rounding error of `1 + x`.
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

/// Both operands are f64, in which the power of any float is exact wherever a float holds it.
static Expr floatPower(Expr base, Expr exponent) {
  Expr isOne = equal(exponent, 0) | equal(base, 1) | (equal(base, -1) & equal(exponent, exponent));
  Expr magnitude = base.with(base.getComposer().combine<PowOp>(abs(base), exponent));
  magnitude = select(isOne, 1, magnitude);
  Expr isWhole = equal(floor(exponent), exponent);
  Expr isOdd = isWhole & differ(floor(exponent * 0.5) * 2, exponent);
  Expr hasSign = (base < 0) | (1 / base < 0);
  Expr staysReal = isWhole | equal(base, -HUGE_VAL);
  Expr result = select(hasSign & isOdd, -magnitude, magnitude);
  return select(base < 0, select(staysReal, result, NAN), result);
}

/// Whether the value is a mean of squares, as in a norm, and so is never negative.
static bool isBuiltFromSquares(Value value) {
  if (std::optional<double> constant = evaluateScalar(value))
    return *constant > 0;
  Operation *op = value.getDefiningOp();
  if (auto square = dyn_cast_if_present<MulOp>(op))
    return square.getLhs() == square.getRhs();
  // Only the first operand is followed, so that the search is a single path.
  bool keepsSign = isa_and_present<SumOp, ReshapeOp>(op) ||
                   (isa_and_present<AddOp, DivOp>(op) && evaluateScalar(op->getOperand(1)) > 0);
  return keepsSign && isBuiltFromSquares(op->getOperand(0));
}

/// `pow(x, 0.5)`. It differs from `sqrt` at minus infinity, where it is no NaN, and at -0, where it
/// is +0.
static Expr halfPower(Expr base) {
  return sqrt(isBuiltFromSquares(base) ? base : select(equal(base, -HUGE_VAL), HUGE_VAL, base + 0));
}

Expr compose::power(Expr base, Expr exponent) {
  constexpr double kMaxUnrolled = 64;
  // For a larger exponent, the rounding errors of the products would add up to more than the last
  // bit.
  constexpr double kMaxUnrolledInOwnType = 3;
  Composer &c = base.getComposer();
  Type element = base.getElement(), f64 = c.getBuilder().getF64Type();
  double known = evaluateScalar(exponent).value_or(0);
  auto widen = [&](Expr result) {
    return base.with(c.reshape(result, broadcastDims(getDims(base), getDims(exponent))));
  };
  if (isReal(element) && std::abs(known) == 0.5)
    return widen(known > 0 ? halfPower(base) : 1 / halfPower(base));
  if (known == std::floor(known) && known != 0 && std::abs(known) <= kMaxUnrolled) {
    auto unroll = [&](Expr x) {
      return powerBySquaring(known > 0 ? x : 1 / x, std::llabs(std::llround(known)));
    };
    if (isReal(element) ? known >= -1 && known <= kMaxUnrolledInOwnType : known > 0)
      return widen(unroll(base));
    if (element.isF32())
      return widen(unroll(base.cast(f64)).cast(element));
  }
  if (element.isInteger() && exponent.getElement().isInteger())
    return integerPower(base, exponent);
  return convert(floatPower(base.cast(f64), exponent.cast(f64)), element);
}

void compose::checkDivisor(Expr dividend, Expr divisor) {
  if (!divisor.getElement().isInteger() ||
      isConstantWhere(divisor, [](double number) { return number != 0; }))
    return;
  Composer &c = dividend.getComposer();
  SizeEvaluator &sizes = c.getBuilder().sizes;
  std::optional<Dims> known = sizes.evaluate(divisor);
  Dims zeros;
  if (known) {
    for (const Dim &each : *known)
      zeros.push_back(1 - sizes.max(each, 0 - each));
  } else {
    Expr isZero = equal(divisor, 0);
    zeros.push_back(
        c.bindSize(reduce(isZero, Combiner::Max, llvm::to_vector(llvm::seq(getRank(isZero)))),
                   "the flag for a zero divisor"));
  }
  // If the dividend is empty, a divisor of zero is no error.
  for (const Dim &isZero : zeros)
    if (!sizes.isNonNegative(0 - isZero))
      c.require(0 - Dim::min(isZero, product(getDims(dividend))), "an integer is divided by zero");
}

/// Long division. Each step's remainder is exact, and removes as many bits as a mantissa has. The
/// first steps divide by multiples of the divisor, so that no quotient overflows.
static Expr floatRemainder(Expr dividend, Expr divisor) {
  Composer &c = dividend.getComposer();
  auto [stride, turns] =
      dividend.getElement().isF64() ? std::pair(0x1p800, 17) : std::pair(0x1p100, 6);
  Expr rest = abs(dividend) + (dividend - dividend), unit = abs(divisor);
  for (Expr modulus : {unit * stride * stride, unit * stride, unit}) {
    for (int turn = 0; turn < turns; ++turn) {
      Value next = c.combine<MulAddOp>(-floor(rest / modulus), modulus, rest);
      rest = select(equal(modulus, INFINITY), rest, rest.with(next));
    }
  }
  return select(dividend < 0, -rest, rest);
}

/// The remainders as formulas, if both operands are short lists of sizes. Otherwise null.
static Value takeRemainderOfSizes(Expr dividend, Expr divisor, bool floors) {
  Composer &c = dividend.getComposer();
  SizeEvaluator &sizes = c.getBuilder().sizes;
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
    if (isReal(dividend.getElement()) && !(sizes.isNonNegative(a) && sizes.isNonNegative(b - 1)))
      return {};
    rests.push_back(floors ? floorRemainder(a, b) : a - sizes.truncatedQuotient(a, b) * b);
  }
  return c.cast(c.reshape(c.sizeList(rests), dims), dividend.getElement());
}

Expr compose::modulo(Expr dividend, Expr divisor, bool floors) {
  if (Value rests = takeRemainderOfSizes(dividend, divisor, floors))
    return dividend.with(rests);
  Expr rest = isReal(dividend.getElement()) ? floatRemainder(dividend, divisor)
                                            : dividend - dividend / divisor * divisor;
  if (!floors)
    return rest;
  return select(differ(rest, 0) & ((rest < 0) ^ (divisor < 0)), rest + divisor, rest);
}
