#include "OpFamilies.h"
#include "llvm/ADT/APSInt.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::interpreter;

/// Holds every value of every integer type.
using Wide = __int128;
using UnsignedWide = unsigned __int128;

namespace {

class PointwiseEvaluator {
public:
  PointwiseEvaluator(ArrayRef<Tensor> operands, Tensor &result)
      : operands(operands), result(result),
        unsigned64(operands[0].getElementType().isUnsignedInteger(64)) {}

  /// False if the op has no case here.
  bool evaluate(Operation *op);
  void combine(Combiner combiner);

private:
  float real(int operand, int64_t i) const { return operands[operand].getFloat(i); }
  Wide whole(int operand, int64_t i) const {
    int64_t bits = operands[operand].getInt(i);
    return unsigned64 ? Wide{static_cast<uint64_t>(bits)} : Wide{bits};
  }

  template <typename Fn>
  void fill(Fn element) {
    for (int64_t i = 0; i < result.size(); ++i) {
      if constexpr (std::is_same_v<decltype(element(i)), float>)
        result.setFloat(i, element(i));
      else if constexpr (std::is_same_v<decltype(element(i)), double>)
        result.setReal(i, element(i));
      else
        result.setInt(i, static_cast<int64_t>(element(i)));
    }
  }
  /// Calls `fn` with an element of each of these operands, as floats or as doubles.
  template <int... Operands, typename Fn>
  void zipFloats(Fn fn) {
    if (operands[0].getElementType().isF64())
      fill([&](int64_t i) { return fn(operands[Operands].getNumber(i)...); });
    else
      fill([&](int64_t i) { return fn(real(Operands, i)...); });
  }
  template <typename Fn>
  void mapFloats(Fn fn) {
    zipFloats<0>(fn);
  }
  template <typename Fn>
  void zipIntegers(Fn fn) {
    fill([&](int64_t i) { return fn(whole(0, i), whole(1, i)); });
  }
  template <typename FloatFn, typename IntFn>
  void map(FloatFn onFloat, IntFn onInteger) {
    if (operands[0].isFloat())
      return mapFloats(onFloat);
    fill([&](int64_t i) { return onInteger(whole(0, i)); });
  }
  template <typename FloatFn, typename IntFn>
  void zip(FloatFn onFloats, IntFn onIntegers) {
    if (operands[0].isFloat())
      return zipFloats<0, 1>(onFloats);
    zipIntegers(onIntegers);
  }
  template <typename Fn>
  void zip(Fn fn) {
    zip(fn, fn);
  }
  /// Rounds real values, adds the zero point in operand 2 and clamps.
  template <typename Fn>
  void roundToResult(Fn scaled) {
    std::pair<double, double> range = getIntegerRange(result.getElementType());
    fill([&](int64_t i) {
      double value = std::nearbyint(scaled(i)) + operands[2].getNumber(i);
      return static_cast<int64_t>(std::isnan(value) ? range.first
                                                    : std::clamp(value, range.first, range.second));
    });
  }

  void compare(Predicate predicate);
  void convert(bool wraps);

  ArrayRef<Tensor> operands;
  Tensor &result;
  bool unsigned64;
};

} // namespace

template <typename Number>
static Number maximum(Number a, Number b) {
  return static_cast<Number>(llvm::maximum(APFloat(a), APFloat(b)).convertToDouble());
}

void PointwiseEvaluator::compare(Predicate predicate) {
  switch (predicate) {
  case Predicate::Equal:
    return zip(std::equal_to<>());
  case Predicate::NotEqual:
    return zip(std::not_equal_to<>());
  case Predicate::Less:
    return zip(std::less<>());
  case Predicate::LessOrEqual:
    return zip(std::less_equal<>());
  }
}

void PointwiseEvaluator::combine(Combiner combiner) {
  switch (combiner) {
  case Combiner::Replace:
    return zip([](auto, auto b) { return b; });
  case Combiner::Add:
    return zip(std::plus<>());
  case Combiner::Mul:
    return zip(std::multiplies<>(), std::multiplies<UnsignedWide>());
  case Combiner::Min:
    return zip([](auto a, auto b) { return -maximum(-a, -b); },
               [](Wide a, Wide b) { return std::min(a, b); });
  case Combiner::Max:
    return zip([](auto a, auto b) { return maximum(a, b); },
               [](Wide a, Wide b) { return std::max(a, b); });
  }
}

static uint64_t toIntegerSaturating(double x, Type to) {
  APSInt integer(to.getIntOrFloatBitWidth(), isUnsigned(to));
  bool exact = false;
  APFloat(x).convertToInteger(integer, APFloat::rmTowardZero, &exact);
  return integer.getZExtValue();
}

static uint64_t toIntegerWrapping(double x, Type to) {
  if (to.isUnsignedInteger(64) && x >= 0x1p63)
    return x < 0x1p64 ? static_cast<uint64_t>(x) : 0;
  double beyond = getWrappingCastType(to).getWidth() == 32 ? 0x1p31 : 0x1p63;
  return static_cast<int64_t>(std::fabs(x) < beyond ? x : -beyond);
}

/// The elements of an f16 or bf16 tensor are read and written as their bits.
static uint64_t toHalfBits(double x, Type to) {
  if (std::isnan(x))
    return to.isF16() ? kHalfNanBits : kBFloatNanBits;
  APFloat half(x);
  bool losesInfo = false;
  half.convert(cast<FloatType>(to).getFloatSemantics(), APFloat::rmNearestTiesToEven, &losesInfo);
  return half.bitcastToAPInt().getZExtValue();
}

void PointwiseEvaluator::convert(bool wraps) {
  Type from = operands[0].getElementType(), to = result.getElementType();
  auto mapAny = [&](auto fn) { map(fn, fn); };
  auto keep = [](Wide bits) { return bits; };
  if (isHalf(to))
    map([&](double x) { return toHalfBits(x, to); }, keep);
  else if (isHalf(from))
    result = widenFloats(operands[0], cast<FloatType>(from).getFloatSemantics());
  else if (to.isInteger(1))
    mapAny([](auto x) { return x != 0; });
  else if (to.isF32())
    mapAny([](auto x) { return static_cast<float>(x); });
  else if (to.isF64())
    mapAny([](auto x) { return static_cast<double>(x); });
  else
    map([&](double x) { return (wraps ? toIntegerWrapping : toIntegerSaturating)(x, to); }, keep);
}

bool PointwiseEvaluator::evaluate(Operation *op) {
  bool isKnown = true;
  TypeSwitch<Operation *>(op)
      .Case([&](NegOp) { map(std::negate<>(), std::negate<>()); })
      .Case([&](AbsOp) {
        map([](auto x) { return std::fabs(x); }, [](Wide x) { return x < 0 ? -x : x; });
      })
      .Case([&](SqrtOp) { mapFloats([](auto x) { return std::sqrt(x); }); })
      .Case([&](RoundOp) { mapFloats([](auto x) { return std::nearbyint(x); }); })
      .Case([&](FloorOp) { mapFloats([](auto x) { return std::floor(x); }); })
      .Case([&](LogOp) { mapFloats([](auto x) { return getFunctions(x).log(x); }); })
      .Case([&](SinOp) { mapFloats([](auto x) { return getFunctions(x).sin(x); }); })
      .Case([&](CosOp) { mapFloats([](auto x) { return getFunctions(x).cos(x); }); })
      .Case([&](ExpOp) { mapFloats([](auto x) { return getFunctions(x).exp(x); }); })
      .Case([&](ErfOp) { mapFloats([](auto x) { return getFunctions(x).erf(x); }); })
      .Case([&](TanhOp) { mapFloats([](auto x) { return getFunctions(x).tanh(x); }); })
      .Case([&](GeluOp) { mapFloats([](auto x) { return getFunctions(x).gelu(x); }); })
      .Case<AddOp, BiasAddOp>([&](auto) { combine(Combiner::Add); })
      .Case([&](SubOp) { zip(std::minus<>()); })
      .Case([&](MulOp) { combine(Combiner::Mul); })
      .Case([&](MulAddOp) {
        if (result.isFloat())
          zipFloats<0, 1, 2>([](auto a, auto b, auto c) { return std::fma(a, b, c); });
        else
          fill([&](int64_t i) { return UnsignedWide(whole(0, i)) * whole(1, i) + whole(2, i); });
      })
      .Case([&](DivOp) { zip(std::divides<>(), [](Wide a, Wide b) { return b ? a / b : 0; }); })
      .Case([&](PowOp) {
        zipFloats<0, 1>([](double a, double b) { return getFunctions(a).pow(a, b); });
      })
      .Case([&](MinOp) { combine(Combiner::Min); })
      .Case([&](MaxOp) { combine(Combiner::Max); })
      .Case([&](AndOp) { zipIntegers(std::bit_and<>()); })
      .Case([&](OrOp) { zipIntegers(std::bit_or<>()); })
      .Case([&](XorOp) { zipIntegers(std::bit_xor<>()); })
      .Case([&](CompareOp comparison) { compare(comparison.getPredicate()); })
      .Case([&](SelectOp) {
        fill([&](int64_t i) { return operands[whole(0, i) ? 1 : 2].getInt(i); });
      })
      .Case([&](CastOp cast) { convert(cast.getWrapping()); })
      .Case([&](MapBytesOp map) {
        fill([&](int64_t i) { return map.getTable()[static_cast<uint8_t>(whole(0, i))]; });
      })
      .Case([&](QuantizeOp quantize) {
        if (quantize.getReciprocal())
          roundToResult([&](int64_t i) { return real(0, i) * (1.0F / real(1, i)); });
        else
          roundToResult([&](int64_t i) { return real(0, i) / real(1, i); });
      })
      .Case([&](DequantizeOp) {
        fill([&](int64_t i) {
          return static_cast<float>(static_cast<int32_t>(whole(0, i) - whole(2, i))) * real(1, i);
        });
      })
      .Case([&](RequantizeOp) {
        auto scaled = [&](int64_t i) { return static_cast<float>(whole(0, i)) * real(1, i); };
        if (result.isFloat())
          fill(scaled);
        else
          roundToResult(scaled);
      })
      .Default([&](Operation *) { isKnown = false; });
  return isKnown;
}

bool qc::evaluatePointwise(Operation *op, ArrayRef<Tensor> operands, Tensor &result) {
  return PointwiseEvaluator(operands, result).evaluate(op);
}

Tensor interpreter::combine(Combiner combiner, const Tensor &lhs, const Tensor &rhs) {
  Tensor result(lhs.getElementType(), lhs.getShape());
  PointwiseEvaluator({lhs, rhs}, result).combine(combiner);
  return result;
}
