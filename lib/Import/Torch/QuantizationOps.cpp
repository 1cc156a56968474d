// Conversions between floats and integers: those of PT2E, of quantized tensors, and the fake ones.

#include "Call.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::torch_import;

namespace {
struct Parameters {
  Value scale, zeroPoint;
  std::optional<int64_t> axis;
};
} // namespace

/// The learnable operators round their zero point. Any other zero point must already fit the type.
static Value readZeroPoint(Call &call, Value given, Type integer) {
  if (call.name.contains("learnable")) {
    Expr rounded = Expr(call, given).cast(call.getF32Type()).apply<RoundOp>();
    return min(max(rounded, call.getFloat("quant_min")), call.getFloat("quant_max"));
  }
  std::optional<Tensor> known = integer.isInteger() ? call.program.peek(given) : std::nullopt;
  auto fits = [&](double x) {
    auto [lowest, highest] = getIntegerRange(integer);
    return x == std::floor(x) && x >= static_cast<double>(lowest) &&
           x <= static_cast<double>(highest);
  };
  call.check(!known || known->allOf(fits),
             "a zero point is no value of " + getElementName(integer));
  return given;
}

static Parameters getParameters(Call &call, Type integer,
                                std::optional<int64_t> axis = std::nullopt) {
  auto read = [&](StringRef parameter, Type element) {
    std::shared_ptr<Cell> cell = call.program.toCell(call, call.get(parameter), element);
    if (!cell) {
      call.check(!call.has(parameter) && parameter != "scale",
                 "expected a tensor or a number as " + parameter);
      return call.scalar(element, 0);
    }
    Dim count = product(getDims(cell->value));
    Value value = parameter == "scale" ? cell->value : readZeroPoint(call, cell->value, element);
    return call.cast(call.reshape(value, axis && count != 1 ? Dims{count} : Dims()), element);
  };
  return {read("scale", call.getF32Type()), read("zero_point", integer), axis};
}

QParams torch_import::getQParams(Call &call, Type integer) {
  Parameters parameters = getParameters(call, integer);
  return {parameters.scale, parameters.zeroPoint};
}

static std::optional<int64_t> getChannelAxis(Call &call) {
  return call.name.contains("per_channel") ? std::optional(call.getInt("axis")) : std::nullopt;
}

static Value quantizeWithin(Call &call, const Parameters &given) {
  Expr result(call, call.create<QuantizeOp>(call.getReal("input"), given.scale, given.zeroPoint,
                                            given.axis, /*reciprocal=*/true));
  if (!call.check(result.getElement().isInteger() && getByteWidth(result.getElement()) <= 2,
                  "expected an integer type of 8 or 16 bits"))
    return result;
  auto [lowest, highest] = getIntegerRange(result.getElement());
  if (call.getInt("quant_min") > lowest)
    result = max(result, call.getFloat("quant_min"));
  return call.getInt("quant_max") < highest ? min(result, call.getFloat("quant_max")) : result;
}

static Object quantizeToIntegers(Call &call) {
  return quantizeWithin(call, getParameters(call, call.getDType({}), getChannelAxis(call)));
}

static Object dequantizeIntegers(Call &call) {
  Parameters given = getParameters(call, call["input"].getElement(), getChannelAxis(call));
  call.declareFloat32("out_dtype");
  return call.create<DequantizeOp>(call["input"], given.scale, given.zeroPoint, given.axis);
}

static Value fakeQuantize(Call &call, std::optional<int64_t> axis) {
  int64_t lowest = call.getInt("quant_min"), highest = call.getInt("quant_max");
  unsigned width = highest <= (lowest < 0 ? INT8_MAX : UINT8_MAX) && lowest >= INT8_MIN ? 8 : 16;
  call.check(lowest >= INT16_MIN && highest <= (lowest < 0 ? INT16_MAX : UINT16_MAX),
             "the range is wider than 16 bits");
  Type integer = IntegerType::get(call.getLoc().getContext(), width,
                                  lowest < 0 ? IntegerType::Signless : IntegerType::Unsigned);
  Parameters given = getParameters(call, integer, axis);
  return call.create<DequantizeOp>(quantizeWithin(call, given), given.scale, given.zeroPoint, axis);
}

static Object applyFakeQuantize(Call &call) {
  Value result = fakeQuantize(call, getChannelAxis(call));
  return call.name.contains("cachemask") ? Object(List{result, {}}) : result;
}

/// The stored parameters describe the int8 model, whether or not the observer still runs.
static Object applyObservedFakeQuantize(Call &call) {
  std::optional<Tensor> isOn = call.program.peek(call["fake_quant_on"]);
  if (!call.check(isOn && isOn->size() == 1, "expected a stored flag as fake_quant_on"))
    return {};
  std::optional<int64_t> axis;
  if (call.getFlag("per_row_fake_quant"))
    axis = call.normalizeAxis(call.getInt("ch_axis"), getRank(call["input"])).value_or(0);
  Value result = isOn && isOn->getNumber(0) != 0 ? fakeQuantize(call, axis) : call["input"];
  return call.name.contains("helper") ? Object(List{result, {}}) : result;
}

static Object chooseParameters(Call &call) {
  auto [lowEnd, highEnd] = createRangeEnds(call.getBuilder(), call.getLoc(), call["input"]);
  Expr low(call, lowEnd), high(call, highEnd);
  double lowest = call.getFloat("quant_min"), highest = call.getFloat("quant_max");
  Expr scale = max((high - low) / (highest - lowest), call.getFloat("eps"));
  Expr zeroPoint = min(max(lowest - (low / scale).apply<RoundOp>(), lowest), highest);
  return List{call.reshape(scale, Dim(1)), call.reshape(zeroPoint.cast(call.getI64Type()), Dim(1))};
}

Object torch_import::quantizeDynamically(Call &call, Value x, bool reducesRange) {
  // PyTorch's floor for the scale is the smallest normal 16-bit float.
  constexpr double kSmallestScale = 6.1e-5, kScaleOfZeros = 0.1;
  auto [low, high] = createRangeEnds(call.getBuilder(), call.getLoc(), x);
  Expr step = (Expr(call, high) - Expr(call, low)) / (reducesRange ? 127 : 255);
  step = select(equal(step, 0), kScaleOfZeros, step);
  Value zero = call.scalar(call.getBuilder().getIntegerType(8, /*isSigned=*/false), 0);
  Value zeroPoint = call.create<QuantizeOp>(-Expr(call, low), step, zero);
  return call.round(x, {max(step, kSmallestScale), zeroPoint});
}

static Object quantizeFromRange(Call &call) {
  call.check(call.getInt("dtype") == llvm::to_underlying(DType::QUInt8),
             "only quint8 is supported");
  return quantizeDynamically(call, call["self"], call.getFlag("reduce_range"));
}

static Object quantizeTensor(Call &call) {
  return call.round(call["self"], getQParams(call, call.getDType({})));
}

static Object getRealValues(Call &call) { return call["self"]; }

void torch_import::registerQuantizationOps(OperatorTable &table) {
  table.add("quantized_decomposed::quantize_per_tensor",
            "Tensor input, any scale, any zero_point, int quant_min, int quant_max, int dtype",
            quantizeToIntegers);
  table.add(
      "quantized_decomposed::quantize_per_channel",
      "Tensor input, any scale, any zero_point, axis axis, int quant_min, int quant_max, int dtype",
      quantizeToIntegers);
  table.add("quantized_decomposed::dequantize_per_tensor",
            "Tensor input, any scale, any zero_point, int quant_min, int quant_max, int in_dtype, "
            "int? out_dtype=None",
            dequantizeIntegers);
  table.add("quantized_decomposed::dequantize_per_channel",
            "Tensor input, any scale, any zero_point, axis axis, int quant_min, int quant_max, "
            "int in_dtype, int? out_dtype=None",
            dequantizeIntegers);
  table.add("quantized_decomposed::choose_qparams",
            "Tensor input, int quant_min, int quant_max, float eps, int dtype", chooseParameters);

  table.add("fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine_cachemask "
            "_fake_quantize_learnable_per_tensor_affine",
            "Tensor input, any scale, any zero_point, int quant_min, int quant_max, ...",
            applyFakeQuantize);
  table.add("fake_quantize_per_channel_affine fake_quantize_per_channel_affine_cachemask "
            "_fake_quantize_learnable_per_channel_affine",
            "Tensor input, any scale, any zero_point, axis axis, int quant_min, int quant_max, ...",
            applyFakeQuantize);
  table.add(
      "fused_moving_avg_obs_fake_quant _fused_moving_avg_obs_fq_helper",
      "Tensor input, any observer_on, Tensor fake_quant_on, any running_min, any running_max, "
      "any scale, any zero_point, float averaging_const, int quant_min, int quant_max, "
      "int ch_axis, int per_row_fake_quant=0, ...",
      applyObservedFakeQuantize);

  table.add("quantize_per_tensor", "Tensor self, any scale, any zero_point, int dtype",
            quantizeTensor, Sharing::Custom);
  table.add("quantize_per_tensor_dynamic", "Tensor self, int dtype, int reduce_range",
            quantizeFromRange);
  table.add("dequantize", "Tensor self", getRealValues, Sharing::Custom);
}
