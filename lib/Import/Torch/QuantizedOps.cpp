// The operators of quantized modules: a float operator, whose result is quantized with the call's
// scale and zero point.

#include "Call.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::torch_import;

/// Notes where PyTorch wants a quantized tensor and gets none.
static Expr getQuantized(Call &call, StringRef parameter) {
  if (!call.getCell(parameter).qparams)
    call.program.noteRefusal(call.getLoc(), "a float tensor reaches a quantized operator");
  return call.getReal(parameter);
}

static Object finish(Call &call, Value result) {
  const Object &operand = call.getArguments().front();
  const Cell *first =
      (operand.getItems().empty() ? operand : operand.getItems().front()).getShared<Cell>();
  Type integer = first && first->qparams ? getElementTypeOrSelf(first->qparams->zeroPoint)
                                         : call.getBuilder().getIntegerType(8, /*isSigned=*/false);
  if (call.name.ends_with("_relu") && !call.name.ends_with("leaky_relu"))
    result = max(Expr(call, result), 0);
  return call.round(result, getQParams(call, integer));
}

namespace {
struct Packed {
  Object weight, bias;
  Geometry geometry = {{1}, {0}, {1}, 1};
};
} // namespace

/// `numbers` are the rank; strides, paddings, dilations and output paddings; groups; and flags.
static Geometry decodeGeometry(Call &call, ArrayRef<int64_t> numbers) {
  size_t rank = numbers.size() / 4;
  if (!call.check(numbers.size() % 4 == 3 && numbers.front() == static_cast<int64_t>(rank),
                  "the convolution's settings are damaged"))
    return {};
  auto list = [&](size_t index) { return llvm::to_vector(numbers.slice(1 + index * rank, rank)); };
  return {list(0), list(1), list(2), numbers[numbers.size() - 2],
          numbers.back() & 1 ? std::optional(list(3)) : std::nullopt};
}

static Packed unpackConvolution(Call &call, ArrayRef<Object> state) {
  SmallVector<int64_t> numbers;
  ArrayRef<Object> second = state[1].getItems(), third = state[2].getItems();
  if (state[0].getInt() == 3 && third.size() == 3) {
    for (const Object &number : second)
      numbers.push_back(number.getInt().value_or(-1));
    return {third[1], third[2], decodeGeometry(call, numbers)};
  }
  if (second.size() != 2 || !second[0].getShared<StoredTensor>() || third.size() != 1)
    return {};
  if (std::optional<Tensor> settings = second[0].getShared<StoredTensor>()->load(call.getLoc()))
    for (int64_t i = 0; i < settings->size(); ++i)
      numbers.push_back(static_cast<int64_t>(settings->getNumber(i)));
  return {second[1], third[0], decodeGeometry(call, numbers)};
}

/// Reads the state that PyTorch pickles for each kind of packed parameters.
static Packed unpack(Call &call, const Object &packed) {
  const auto *instance = packed.getShared<Instance>();
  ArrayRef<Object> state = instance ? instance->state.getItems() : ArrayRef<Object>();
  Packed result;
  if (state.size() == 2)
    result = {state[0], state[1]};
  else if (state.size() == 3)
    result = unpackConvolution(call, state);
  else if (state.size() == 4 && state[1].getItems().size() == 1)
    result = {state[1].getItems()[0], {}};
  return {result.weight.under(packed, "weight"), result.bias.under(packed, "bias"),
          result.geometry};
}

static Object packLinear(Call &call) {
  return std::make_shared<Instance>(
      Instance{"packed", {}, List{call.get("weight"), call.get("bias")}});
}

static Object packConvolution(Call &call) {
  size_t rank = call.name[call.name.find_first_of("123")] - '0';
  List numbers = {Dim(static_cast<int64_t>(rank))};
  for (StringRef parameter : {"stride", "padding", "dilation", "output_padding"}) {
    SmallVector<int64_t> list = call.getInts(parameter);
    for (size_t axis = 0; axis < rank && !list.empty(); ++axis)
      numbers.emplace_back(Dim(list[axis % list.size()]));
  }
  numbers.insert(numbers.end(),
                 {call.get("groups"), Object::fromBool(call.name.contains("transpose"))});
  List state = {Dim(3), numbers, List{{}, call.get("weight"), call.get("bias")}};
  return std::make_shared<Instance>(Instance{"packed", {}, state});
}

static FailureOr<std::pair<Value, Value>> readWeights(Call &call, const Packed &packed) {
  std::shared_ptr<Cell> weight = call.program.toCell(call, packed.weight),
                        bias = call.program.toCell(call, packed.bias);
  if (!call.check(weight && (bias || packed.bias.isNone()), "expected packed weights"))
    return failure();
  return std::pair(weight->value, bias ? bias->value : Value());
}

FailureOr<std::pair<Value, Value>> torch_import::unpackLinear(Call &call, const Object &packed) {
  return readWeights(call, unpack(call, packed));
}

static Value applyPacked(Call &call, Value x) {
  Packed packed = unpack(call, call.get("packed"));
  FailureOr<std::pair<Value, Value>> values = readWeights(call, packed);
  if (failed(values))
    return x;
  auto [weights, shift] = *values;
  if (call.name.contains("linear"))
    return linear(call, x, weights, shift);
  // One axis is packed as two, of which the first has size 1.
  if (!call.name.contains("1d") || getRank(weights) != 4 || !call.checkRank(x, 3, 3, "an input"))
    return convolve(call, x, weights, shift, packed.geometry);
  return dropAxes(
      call, convolve(call, replaceAxes(call, x, 2, 2, Dim(1)), weights, shift, packed.geometry), 2);
}

/// The weights are stored as the floats that they were rounded to.
static Object applyHalfLayer(Call &call) {
  Expr result(call, applyPacked(call, call["input"]));
  return call.name.contains("relu") ? max(result, 0) : result;
}

static Object applyDynamicLayer(Call &call) {
  Object rounded = quantizeDynamically(call, call["input"], call.getFlag("reduce_range"));
  const Cell &input = *rounded.getShared<Cell>();
  Expr result(call, applyPacked(call, input.value));
  // PyTorch has no convolution with a float result. It quantizes that with the input's parameters.
  if (call.name.contains("conv") && input.qparams)
    return call.round(result, *input.qparams).getShared<Cell>()->value;
  return call.name.contains("relu") ? max(result, 0) : result;
}

static Object embed(Call &call) {
  return lookUpEmbedding(call, unpack(call, call.get("packed")).weight);
}

static Object embedBags(Call &call) {
  call.check(!call.getFlag("pruned_weights"), "pruned tables are not supported");
  return reduceBags(call, unpack(call, call.get("packed")).weight, std::nullopt);
}

template <typename Op>
static Object combine(Call &call) {
  Value lhs = getQuantized(call, "a"), rhs = getQuantized(call, "b");
  return finish(call, call.combine<Op>(lhs, rhs));
}

static Object multiplyMatrices(Call &call) {
  Value lhs = getQuantized(call, "a"), rhs = getQuantized(call, "b");
  return finish(call, matmul(call, lhs, rhs));
}

/// With a number as an operand, PyTorch changes the scale or the zero point to hold the result.
static Object combineWithNumber(Call &call) {
  Expr x = getQuantized(call, "a"), number = call.getReal("b");
  bool adds = call.name.contains("add");
  auto activate = [&](Expr result) {
    return call.name.ends_with("relu") ? max(result, 0) : result;
  };
  const std::optional<QParams> &qparams = call.getCell("a").qparams;
  if (!qparams)
    return activate(adds ? x + number : x * number);
  Type integer = getElementTypeOrSelf(qparams->zeroPoint);
  auto [lowest, highest] = std::pair<double, double>(getIntegerRange(integer));
  Expr scale(call, qparams->scale), zero = Expr(call, qparams->zeroPoint).cast(call.getF32Type());
  if (!adds) {
    // A factor of 0 gives the scale 1 and the zero point 0, which a later operator inherits.
    Expr isZero = equal(number, 0), mirrored = select(number < 0, lowest + highest - zero, zero);
    return call.round(activate(x * number), {select(isZero, 1, scale * abs(number)),
                                             select(isZero, 0, mirrored).cast(integer)});
  }
  Expr steps = (number / scale).apply<RoundOp>(), moved = zero - steps;
  Expr stretch = (max(moved, highest) - min(moved, lowest)) / (highest - lowest);
  return call.round(activate(x + steps * scale), {scale * stretch, moved.cast(integer)});
}

static Object join(Call &call) {
  SmallVector<Value> parts = call.getTensors("tensors");
  return finish(call, concat(call, parts, call.getInt("dim")));
}

template <Expr (*Function)(Call &)>
static Object applyFunction(Call &call) {
  getQuantized(call, "input");
  return finish(call, Function(call));
}

static Expr takeSoftmax(Call &call) {
  return softmax(call["input"], call.getInt("dim"), call.getInt("dim") + 1);
}
static Expr takeSigmoid(Call &call) { return sigmoid(call["input"]); }
static Expr takeHardSwish(Call &call) { return call["input"] * hardSigmoid(call["input"]); }
static Expr takeLeakyRelu(Call &call) {
  return leakyRelu(call["input"], call.getFloat("negative_slope"));
}
static Expr takeElu(Call &call) { return elu(call["input"], call.getFloat("alpha")); }

static Expr takeCelu(Call &call) {
  double alpha = call.getFloat("alpha");
  return select(call["input"] > 0, call["input"], elu(call["input"] / alpha, 1) * alpha);
}

static Expr takePRelu(Call &call) {
  int64_t rank = std::max<int64_t>(getRank(call["input"]), 2);
  return leakyRelu(call["input"], {call, alongAxis(call, call["weight"], 1, rank)});
}

static Expr takeLayer(Call &call) { return {call, applyPacked(call, call["input"])}; }
static Expr takeLayerAndTanh(Call &call) { return tanh(takeLayer(call)); }
static Expr takeLayerAndSum(Call &call) { return takeLayer(call) + call["other"]; }
static Expr takeLayerAndLeakyRelu(Call &call) {
  return leakyRelu(takeLayer(call), call.getFloat("negative_slope"));
}

static Expr takeInstanceNorm(Call &call) {
  Expr x = call["input"];
  if (!call.checkRank(x, 3, kMaxRank, "an input"))
    return x;
  return scaleAndShiftChannels(groupNorm(x, getDims(x)[1], call.getFloat("eps")), call["weight"],
                               call["bias"]);
}

/// PyTorch's kernel returns its input, whatever the other arguments say.
static Object applyDropout(Call &call) { return call.get("input"); }

static Expr takeBatchNorm(Call &call) {
  return batchNorm(call["input"], call["weight"], call["bias"], call["mean"], call["variance"],
                   call.getFloat("eps"));
}

void torch_import::registerQuantizedOps(OperatorTable &table) {
  auto add = [&](StringRef names, StringRef signature, Object (*apply)(Call &)) {
    for (StringRef name : llvm::split(names, ' '))
      table.add(("quantized::" + name).str(), signature, apply, Sharing::Custom);
  };
  StringRef layer = "Tensor input, any packed, any scale, any zero_point";
  add("linear linear_relu conv1d conv1d_relu conv2d conv2d_relu conv3d conv3d_relu "
      "conv_transpose1d conv_transpose2d conv_transpose3d",
      layer, applyFunction<takeLayer>);
  add("linear_tanh", layer, applyFunction<takeLayerAndTanh>);
  add("linear_leaky_relu",
      "Tensor input, any packed, any scale, any zero_point, float negative_slope",
      applyFunction<takeLayerAndLeakyRelu>);
  add("conv2d_add conv2d_add_relu",
      "Tensor input, Tensor other, any packed, any scale, any zero_point",
      applyFunction<takeLayerAndSum>);
  add("linear_dynamic linear_relu_dynamic conv1d_dynamic conv2d_dynamic conv3d_dynamic "
      "conv_transpose1d_dynamic conv_transpose2d_dynamic conv_transpose3d_dynamic",
      "Tensor input, any packed, int reduce_range=0", applyDynamicLayer);
  add("linear_dynamic_fp16 linear_relu_dynamic_fp16", "Tensor input, any packed", applyHalfLayer);
  add("embedding_byte", "any packed, Tensor indices, ...", embed);
  add("embedding_bag_byte",
      "any packed, Tensor indices, Tensor? offsets=None, int scale_grad_by_freq=0, int mode=0, "
      "int pruned_weights=0, Tensor? per_sample_weights=None, any compressed_indices_mapping=None, "
      "int include_last_offset=0",
      embedBags);
  add("linear_prepack linear_prepack_fp16", "any weight, any bias=None", packLinear);
  add("conv1d_prepack conv2d_prepack conv3d_prepack",
      "any weight, any bias, int[] stride, int[] padding, int[] dilation, int groups, int[] "
      "output_padding=0",
      packConvolution);
  add("conv_transpose1d_prepack conv_transpose2d_prepack conv_transpose3d_prepack",
      "any weight, any bias, int[] stride, int[] padding, int[] output_padding, int[] dilation, "
      "int groups",
      packConvolution);

  StringRef binary = "Tensor a, Tensor b, any scale, any zero_point";
  add("add add_relu", binary, combine<AddOp>);
  add("mul mul_relu", binary, combine<MulOp>);
  add("matmul", binary, multiplyMatrices);
  add("add add_relu add_scalar add_scalar_relu mul mul_relu mul_scalar mul_scalar_relu",
      "Tensor a, Operand b", combineWithNumber);
  add("add add_relu mul mul_relu", "Operand b, Tensor a", combineWithNumber);
  add("cat cat_relu", "Tensor[] tensors, axis dim, any scale, any zero_point", join);

  add("layer_norm",
      "Tensor input, size[] normalized_shape, Tensor? weight, Tensor? bias, float eps, any scale, "
      "any zero_point",
      applyFunction<layerNorm>);
  add("group_norm",
      "Tensor input, int num_groups, Tensor? weight, Tensor? bias, float eps, any scale, any "
      "zero_point",
      applyFunction<groupNorm>);
  add("batch_norm batch_norm_relu batch_norm1d batch_norm1d_relu batch_norm2d batch_norm2d_relu "
      "batch_norm3d batch_norm3d_relu",
      "Tensor input, Tensor? weight, Tensor? bias, Tensor mean, Tensor variance, float eps, any "
      "scale, any zero_point",
      applyFunction<takeBatchNorm>);
  add("instance_norm",
      "Tensor input, Tensor? weight, Tensor? bias, float eps, any scale, any zero_point",
      applyFunction<takeInstanceNorm>);
  add("dropout", "Tensor input, ...", applyDropout);
  add("prelu", "Tensor input, Tensor weight, any scale, any zero_point", applyFunction<takePRelu>);
  add("celu", "Tensor input, any scale, any zero_point, float alpha=1", applyFunction<takeCelu>);
  add("softmax", "Tensor input, axis dim, any scale, any zero_point", applyFunction<takeSoftmax>);
  add("sigmoid", "Tensor input, any scale, any zero_point", applyFunction<takeSigmoid>);
  add("hardswish", "Tensor input, any scale, any zero_point", applyFunction<takeHardSwish>);
  add("leaky_relu", "Tensor input, float negative_slope, int inplace, any scale, any zero_point",
      applyFunction<takeLeakyRelu>);
  add("elu", "Tensor input, any scale, any zero_point, float alpha=1", applyFunction<takeElu>);
}
