#include "Interval.h"

#include "quantc/Interpreter/HalfWeights.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::padding;

/// Above any float32, and yet finite, so that adding minus infinity gives minus infinity.
static constexpr double kHuge = 1e100;
/// A double holds each integer up to this.
static constexpr double kMaxExactInteger = 0x1p53;
static constexpr double kUsualMagnitude = 100;

Interval Interval::ofType(Type element) {
  if (isa<FloatType>(element))
    return {-kHuge, kHuge};
  double count = std::ldexp(1, static_cast<int>(element.getIntOrFloatBitWidth()));
  return isUnsigned(element) ? Interval{0, count - 1} : Interval{-count / 2, count / 2 - 1};
}

Interval Interval::ofActivation(Type element) {
  bool isNarrow = !isa<FloatType>(element) && element.getIntOrFloatBitWidth() < 32;
  return isNarrow ? ofType(element)
                  : Interval{-kUsualMagnitude, kUsualMagnitude, /*isAssumed=*/true};
}

/// Rounds bounds that were computed in double to the element type. Integers that may wrap get the
/// range of the whole type.
static Interval fitTo(Type element, Interval range) {
  Interval whole = Interval::ofType(element);
  if (std::isnan(range.low) || std::isnan(range.high))
    return whole;
  if (isa<FloatType>(element)) {
    for (double *bound : {&range.low, &range.high})
      if (element.isF32() && std::abs(*bound) <= std::numeric_limits<float>::max())
        *bound = static_cast<float>(*bound);
    return range;
  }
  bool fits = range.low >= std::max(whole.low, -kMaxExactInteger) &&
              range.high <= std::min(whole.high, kMaxExactInteger);
  return fits ? range : whole;
}

Interval Interval::ofConstant(ConstantOp constant) {
  // Reading all the weights would take long, and tell nothing about a mask.
  constexpr int64_t kMaxRead = 1 << 16;
  Type element = getElementTypeOrSelf(constant.getType());
  int64_t count = constant.getValue().getNumElements();
  if (count == 0 || (count > kMaxRead && !constant.getValue().isSplat()))
    return ofUnknown(element);
  Tensor tensor = widenHalves(Tensor::fromAttr(constant.getValue()));
  Interval range = of(tensor.getNumber(0));
  for (int64_t index : llvm::seq(std::min(count, kMaxRead))) {
    if (std::isnan(tensor.getNumber(index)))
      return ofType(element);
    range = range.unite(of(tensor.getNumber(index)));
  }
  return fitTo(element, range);
}

Interval Interval::unite(const Interval &other) const {
  return {std::min(low, other.low), std::max(high, other.high), isAssumed || other.isAssumed,
          equals == other.equals ? equals : Value()};
}

/// For a function that is monotonic in each operand, so that its extremes lie at the corners.
static Interval boundAtCorners(const Interval &a, const Interval &b,
                               function_ref<double(double, double)> function) {
  std::array corners = {function(a.low, b.low), function(a.low, b.high), function(a.high, b.low),
                        function(a.high, b.high)};
  if (llvm::any_of(corners, [](double corner) { return std::isnan(corner); }))
    return {-HUGE_VAL, HUGE_VAL};
  return {*llvm::min_element(corners), *llvm::max_element(corners), a.isAssumed || b.isAssumed};
}

static Interval add(const Interval &a, const Interval &b) {
  return boundAtCorners(a, b, std::plus<>());
}
static Interval negate(const Interval &x) { return {-x.high, -x.low, x.isAssumed}; }

static Interval multiply(const Interval &a, const Interval &b, Type element) {
  if (a.isAssumed && b.isAssumed)
    return Interval::ofActivation(element);
  Interval product = boundAtCorners(a, b, std::multiplies<>());
  product.isAssumed &= !a.is(0) && !b.is(0);
  return product;
}

static Interval divide(const Interval &a, const Interval &b, Type element) {
  if (!isa<FloatType>(element))
    return Interval::ofType(element);
  if (a.is(0))
    return Interval::of(0);
  if (b.isAssumed || (b.low <= 0 && b.high >= 0))
    return a.isAssumed ? Interval::ofActivation(element) : Interval::ofType(element);
  return boundAtCorners(a, b, std::divides<>());
}

Interval padding::compare(Predicate predicate, const Interval &lhs, const Interval &rhs) {
  auto decide = [&](bool always, bool never) {
    return lhs.isAssumed || rhs.isAssumed || always == never ? Interval{0, 1}
                                                             : Interval::of(always);
  };
  bool areEqual = lhs.isConstant() && rhs.is(lhs.low);
  bool areApart = lhs.high < rhs.low || rhs.high < lhs.low;
  switch (predicate) {
  case Predicate::Equal:
    return decide(areEqual, areApart);
  case Predicate::NotEqual:
    return decide(areApart, areEqual);
  case Predicate::Less:
    return decide(lhs.high < rhs.low, lhs.low >= rhs.high);
  case Predicate::LessOrEqual:
    return decide(lhs.high <= rhs.low, lhs.low > rhs.high);
  }
  llvm_unreachable("unknown predicate");
}

static Interval convert(const Interval &x, Type element) {
  if (element.isInteger(1))
    return compare(Predicate::NotEqual, x, Interval::of(0));
  if (isa<FloatType>(element))
    return {x.low, x.high, x.isAssumed};
  return x.isAssumed ? Interval::ofType(element) : Interval{std::trunc(x.low), std::trunc(x.high)};
}

/// Rounds a number of steps, adds the zero point, and clamps.
static Interval roundToGrid(const Interval &steps, const Interval &zeroPoint,
                            Value zeroPointValue) {
  Interval whole = Interval::ofType(getElementTypeOrSelf(zeroPointValue));
  if (steps.is(0))
    return {zeroPoint.low, zeroPoint.high, false,
            getRank(zeroPointValue) ? Value() : zeroPointValue};
  return boundAtCorners(steps, zeroPoint, [&](double step, double zero) {
    return std::clamp(std::nearbyint(static_cast<float>(step)) + zero, whole.low, whole.high);
  });
}

static Interval boundScaling(Operation *op, ArrayRef<Interval> x, Type element) {
  Type f32 = Float32Type::get(op->getContext());
  if (isa<DequantizeOp>(op)) {
    if (x[0].equals == op->getOperand(2))
      return Interval::of(0);
    Interval real = multiply(add(x[0], negate(x[2])), x[1], f32);
    return x[1].isAssumed && !real.is(0) ? Interval::ofActivation(f32) : real;
  }
  // The size of an accumulator says nothing, and neither does that of a dynamic scale.
  if (!x[0].is(0) && (isa<RequantizeOp>(op) || x[1].isAssumed))
    return Interval::ofActivation(element);
  Interval steps = divide(x[0], x[1], f32);
  return x.size() < 3 ? steps : roundToGrid(steps, x[2], op->getOperand(2));
}

Interval padding::boundPointwise(Operation *op, ArrayRef<Interval> x) {
  Type element = getElementTypeOrSelf(op->getResult(0));
  Interval unknown = Interval::ofUnknown(element);
  auto lower = [&] {
    return boundAtCorners(x[0], x[1], [](auto a, auto b) { return std::min(a, b); });
  };
  auto higher = [&](const Interval &other) {
    return boundAtCorners(x[0], other, [](auto a, auto b) { return std::max(a, b); });
  };
  bool isBoolean = element.isInteger(1);
  Interval range =
      TypeSwitch<Operation *, Interval>(op)
          .Case<AddOp, BiasAddOp>([&](auto) { return add(x[0], x[1]); })
          .Case([&](SubOp) { return add(x[0], negate(x[1])); })
          .Case([&](NegOp) { return negate(x[0]); })
          .Case([&](MulOp) { return multiply(x[0], x[1], element); })
          .Case([&](MulAddOp) { return add(multiply(x[0], x[1], element), x[2]); })
          .Case([&](DivOp) { return divide(x[0], x[1], element); })
          .Case([&](MinOp) { return lower(); })
          .Case([&](MaxOp) { return higher(x[1]); })
          .Case([&](AbsOp) {
            return Interval{std::max({x[0].low, -x[0].high, 0.0}), std::max(-x[0].low, x[0].high),
                            x[0].isAssumed};
          })
          .Case([&](AndOp) { return isBoolean ? lower() : unknown; })
          .Case([&](OrOp) { return isBoolean ? higher(x[1]) : unknown; })
          .Case(
              [&](XorOp) { return isBoolean ? compare(Predicate::NotEqual, x[0], x[1]) : unknown; })
          .Case([&](CompareOp each) { return compare(each.getPredicate(), x[0], x[1]); })
          .Case([&](SelectOp) { return x[0].is(1)   ? x[1]
                                       : x[0].is(0) ? x[2]
                                                    : x[1].unite(x[2]); })
          .Case([&](CastOp) { return convert(x[0], element); })
          .Case([&](ExpOp) {
            return element.isF32() && x[0].high <= (x[0].isAssumed ? -kAssumedGap : kUnderflow)
                       ? Interval::of(0)
                       : unknown;
          })
          .Case([&](LogOp) {
            return x[0].is(0) ? Interval::of(-HUGE_VAL) : x[0].is(1) ? Interval::of(0) : unknown;
          })
          .Case<QuantizeOp, DequantizeOp, RequantizeOp>(
              [&](auto) { return boundScaling(op, x, element); })
          .Default(unknown);
  return fitTo(element, range);
}
