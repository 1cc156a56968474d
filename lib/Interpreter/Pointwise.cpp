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
      else
        result.setInt(i, static_cast<int64_t>(element(i)));
    }
  }
  template <typename Fn>
  void mapFloats(Fn fn) {
    fill([&](int64_t i) { return fn(real(0, i)); });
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
      return fill([&](int64_t i) { return onFloats(real(0, i), real(1, i)); });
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
  void convert();

  ArrayRef<Tensor> operands;
  Tensor &result;
  bool unsigned64;
};

} // namespace

static float maximum(float a, float b) {
  return llvm::maximum(APFloat(a), APFloat(b)).convertToFloat();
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
    return zip([](float a, float b) { return -maximum(-a, -b); },
               [](Wide a, Wide b) { return std::min(a, b); });
  case Combiner::Max:
    return zip(maximum, [](Wide a, Wide b) { return std::max(a, b); });
  }
}

void PointwiseEvaluator::convert() {
  Type to = result.getElementType();
  auto isNonZero = [](auto x) { return x != 0; };
  auto toFloat = [](auto x) { return static_cast<float>(x); };
  auto saturate = [&](float x) {
    APSInt integer(to.getIntOrFloatBitWidth(), isUnsigned(to));
    bool exact = false;
    APFloat(x).convertToInteger(integer, APFloat::rmTowardZero, &exact);
    return integer.getZExtValue();
  };
  // The elements of an f16 tensor are read and written as their bits.
  auto toHalf = [](float x) {
    APFloat half(x);
    bool losesInfo = false;
    half.convert(APFloat::IEEEhalf(), APFloat::rmNearestTiesToEven, &losesInfo);
    return std::isnan(x) ? kHalfNanBits : half.bitcastToAPInt().getZExtValue();
  };
  if (to.isF16())
    map(toHalf, [](Wide bits) { return bits; });
  else if (operands[0].getElementType().isF16())
    result = widenFloats(operands[0], APFloat::IEEEhalf());
  else if (to.isInteger(1))
    map(isNonZero, isNonZero);
  else if (to.isF32())
    map(toFloat, toFloat);
  else
    map(saturate, [](Wide x) { return x; });
}

bool PointwiseEvaluator::evaluate(Operation *op) {
  bool isKnown = true;
  auto functions = getFunctions();
  TypeSwitch<Operation *>(op)
      .Case([&](NegOp) { map(std::negate<>(), std::negate<>()); })
      .Case([&](AbsOp) { map(ScalarArithmetic::abs, [](Wide x) { return x < 0 ? -x : x; }); })
      .Case([&](SqrtOp) { mapFloats([](float x) { return std::sqrt(x); }); })
      .Case([&](RoundOp) { mapFloats([](float x) { return std::nearbyint(x); }); })
      .Case([&](FloorOp) { mapFloats([](float x) { return std::floor(x); }); })
      .Case([&](LogOp) { mapFloats([&](float x) { return functions.log(x); }); })
      .Case([&](SinOp) { mapFloats([&](float x) { return functions.sin(x); }); })
      .Case([&](CosOp) { mapFloats([&](float x) { return functions.cos(x); }); })
      .Case([&](ExpOp) { mapFloats([&](float x) { return functions.exp(x); }); })
      .Case([&](ErfOp) { mapFloats([&](float x) { return functions.erf(x); }); })
      .Case([&](TanhOp) { mapFloats([&](float x) { return functions.tanh(x); }); })
      .Case([&](GeluOp) { mapFloats([&](float x) { return functions.gelu(x); }); })
      .Case<AddOp, BiasAddOp>([&](auto) { combine(Combiner::Add); })
      .Case([&](SubOp) { zip(std::minus<>()); })
      .Case([&](MulOp) { combine(Combiner::Mul); })
      .Case([&](MulAddOp) {
        if (result.isFloat())
          fill([&](int64_t i) { return std::fma(real(0, i), real(1, i), real(2, i)); });
        else
          fill([&](int64_t i) { return UnsignedWide(whole(0, i)) * whole(1, i) + whole(2, i); });
      })
      .Case([&](DivOp) { zip(std::divides<>(), [](Wide a, Wide b) { return b ? a / b : 0; }); })
      .Case([&](MinOp) { combine(Combiner::Min); })
      .Case([&](MaxOp) { combine(Combiner::Max); })
      .Case([&](AndOp) { zipIntegers(std::bit_and<>()); })
      .Case([&](OrOp) { zipIntegers(std::bit_or<>()); })
      .Case([&](XorOp) { zipIntegers(std::bit_xor<>()); })
      .Case([&](CompareOp comparison) { compare(comparison.getPredicate()); })
      .Case([&](SelectOp) {
        if (result.isFloat())
          fill([&](int64_t i) { return real(whole(0, i) ? 1 : 2, i); });
        else
          fill([&](int64_t i) { return whole(whole(0, i) ? 1 : 2, i); });
      })
      .Case([&](CastOp) { convert(); })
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
