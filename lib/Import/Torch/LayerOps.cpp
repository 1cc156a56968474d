// Products, convolution, pooling, norms and attention.

#include "Call.h"

#include <cfloat>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::torch_import;

/// With a scale for each token, the tokens must stay the rows of a matrix, since an integer product
/// needs its scales along one axis.
static Object applyLinear(Call &call) {
  Value x = call["input"];
  if (Value product = applyPacked(call, x, call["weight"]))
    return scaleAndShift({call, product}, {}, call["bias"]);
  auto view = x.getDefiningOp<ReshapeOp>();
  auto rows = view ? view.getInput().getDefiningOp<DequantizeOp>() : nullptr;
  if (!rows || rows.getAxis() != 0 || getRank(rows) != 2 || getRank(x) < 2 ||
      getDims(rows).back() != getDims(x).back())
    return linear(call, x, call["weight"], call["bias"]);
  return replaceAxes(call, linear(call, rows, call["weight"], call["bias"]), 0, 1,
                     ArrayRef<Dim>(getDims(x)).drop_back());
}

static Value multiplyMatrices(Call &call, Value lhs, Value rhs) {
  Value product = multiplyPacked(call, lhs, rhs);
  return product ? product : matmul(call, lhs, rhs);
}

/// Weights that are cast from bytes, and scaled after the product, are imported as quantized
/// weights.
static Object multiply(Call &call) {
  Value rhs = call["other"];
  auto widened = rhs.getDefiningOp<CastOp>();
  if (widened && call["other"].getElement().isF32() &&
      getElementTypeOrSelf(widened.getInput()).isInteger(8)) {
    Value bytes = widened.getInput(), one = call.scalarLike(rhs, 1);
    rhs = call.create<DequantizeOp>(bytes, one, call.scalarLike(bytes, 0));
  }
  return multiplyMatrices(call, call["self"], rhs);
}

static Object multiplyAndAdd(Call &call) {
  auto scale = [&](Expr x, StringRef factor) {
    return call.getFloat(factor) == 1 ? x : x * call.getScalar(factor, x);
  };
  Expr result = scale({call, multiplyMatrices(call, call["lhs"], call["rhs"])}, "alpha");
  return call.getFloat("beta") == 0 ? result : result + scale(call["self"], "beta");
}

static Object contract(Call &call) {
  SmallVector<Value> operands = call.getTensors("tensors");
  if (!call.check(!operands.empty(), "expected a tensor"))
    return {};
  return einsum(call, call.getString("equation"), operands);
}

/// A list of one value serves every axis.
static FailureOr<WindowGeometry> getSliding(Call &call, size_t rank, ArrayRef<int64_t> kernel,
                                            const Geometry &geometry) {
  for (ArrayRef<int64_t> list :
       {kernel, {geometry.stride}, {geometry.padding}, {geometry.dilation}})
    if (!call.check(list.size() == 1 || list.size() == rank,
                    "expected settings for " + Twine(rank) + " axes"))
      return failure();
  WindowGeometry sliding;
  for (size_t axis = 0; axis < rank; ++axis) {
    auto pick = [&](ArrayRef<int64_t> list) { return list[axis % list.size()]; };
    sliding.windows.push_back({pick(kernel), pick(geometry.stride), pick(geometry.dilation)});
    sliding.before.push_back(pick(geometry.padding));
    if (!call.check(sliding.windows.back().isValid(),
                    "expected positive sizes, strides and dilations"))
      return failure();
  }
  sliding.after = sliding.before;
  return sliding;
}

/// Applies a function that needs a batch axis, and adds that axis around it if the tensor lacks
/// one.
static Value onBatch(Call &call, Value x, int64_t rank, function_ref<Value(Value)> function) {
  if (!call.checkRank(x, rank - 1, rank, "an input"))
    return x;
  if (getRank(x) == rank)
    return function(x);
  return dropAxes(call, function(replaceAxes(call, x, 0, 0, Dim(1))), 0);
}

static FailureOr<WindowGeometry> getConvSliding(Call &call, Value weights,
                                                const Geometry &geometry) {
  if (!call.checkRank(weights, 3, 5, "weights") ||
      !call.check(geometry.groups > 0, "groups must be positive"))
    return failure();
  ArrayRef<int64_t> kernel = cast<ShapedType>(weights.getType()).getShape().drop_front(2);
  return getSliding(call, kernel.size(), kernel, geometry);
}

Value torch_import::convolve(Call &call, Value x, Value weights, Value bias,
                             const Geometry &geometry) {
  FailureOr<WindowGeometry> sliding = getConvSliding(call, weights, geometry);
  if (failed(sliding))
    return x;
  const std::optional<SmallVector<int64_t>> &extra = geometry.outputPadding;
  for (auto [axis, after] : llvm::enumerate(sliding->after))
    if (extra && !extra->empty())
      after = after - (*extra)[axis % extra->size()];
  return onBatch(call, x, getRank(weights), [&](Value batch) {
    return extra ? convolveTransposed(call, batch, weights, bias, *sliding, geometry.groups)
                 : compose::convolve(call, batch, weights, bias, *sliding, geometry.groups);
  });
}

static Object applyConvolution(Call &call) {
  Geometry geometry = {call.getInts("stride"), call.getInts("padding"), call.getInts("dilation"),
                       call.getInt("groups")};
  if (call.getFlag("transposed"))
    geometry.outputPadding = call.getInts("output_padding");
  return convolve(call, call["input"], call["weight"], call["bias"], geometry);
}

static Object applyNamedPadding(Call &call) {
  FailureOr<WindowGeometry> sliding = getConvSliding(
      call, call["weight"],
      {call.getInts("stride"), {0}, call.getInts("dilation"), call.getInt("groups")});
  if (failed(sliding))
    return {};
  for (auto [window, before, after] :
       llvm::zip(sliding->windows, sliding->before, sliding->after)) {
    int64_t total = call.getString("padding") == "same" ? window.getSpan() - 1 : 0;
    before = total / 2;
    after = total - total / 2;
  }
  return onBatch(call, call["input"], getRank(call["weight"]), [&](Value batch) {
    return compose::convolve(call, batch, call["weight"], call["bias"], *sliding,
                             call.getInt("groups"));
  });
}

/// The digit in a name such as max_pool2d.
static int64_t getPooledRank(const Call &call) {
  return call.name[call.name.find_first_of("123")] - '0';
}

static Object applyPool(Call &call) {
  SmallVector<int64_t> kernel = call.getInts("kernel_size"), stride = call.getInts("stride");
  FailureOr<WindowGeometry> sliding = getSliding(
      call, getPooledRank(call), kernel,
      {stride.empty() ? kernel : stride, call.getInts("padding"), call.getInts("dilation"), 1});
  if (failed(sliding))
    return {};
  sliding->roundsUp = call.getFlag("ceil_mode");
  Value result = onBatch(call, call["self"], getPooledRank(call) + 2, [&](Value batch) {
    if (call.name.contains("max"))
      return maxPool(call, batch, *sliding);
    call.check(!call.has("divisor_override"), "divisor_override is not supported");
    return averagePool(call, batch, *sliding, call.getFlag("count_include_pad"));
  });
  return call.name.ends_with("indices") ? Object(List{result, {}}) : result;
}

/// A window as large as the input, as in `avg_pool2d(x, x.size()[2:])`, may have open sizes.
static Object applyWholePool(Call &call) {
  int64_t count = getPooledRank(call), rank = getRank(call["self"]);
  Dims kernel = call.getSizes("kernel_size");
  if (!call.checkRank(call["self"], count + 1, count + 2, "an input") ||
      !call.check(
          (kernel.size() == 1 || llvm::size(kernel) == count) &&
              llvm::all_of(call.getInts("padding"), [](int64_t each) { return each == 0; }) &&
              llvm::all_of(call.getInts("dilation"), [](int64_t each) { return each == 1; }),
          "a window with open sizes must cover the input, without padding or dilation"))
    return {};
  auto axes = llvm::to_vector(llvm::seq(rank - count, rank));
  for (auto [index, axis] : llvm::enumerate(axes))
    call.requireEqual(kernel[index % kernel.size()], getDims(call["self"])[axis]);
  if (call.name.contains("max"))
    return reduce(call["self"], Combiner::Max, axes);
  call.check(!call.has("divisor_override"), "divisor_override is not supported");
  return mean(call["self"], axes);
}

static int64_t getFirstNormalizedAxis(Call &call) {
  Dims shape = call.getSizes("normalized_shape");
  if (!call.checkRank(call["input"], llvm::size(shape), kMaxRank, "an input"))
    return 0;
  Dims dims = getDims(call["input"]);
  for (auto [size, actual] : llvm::zip(llvm::reverse(shape), llvm::reverse(dims)))
    if (size != 1)
      call.requireEqual(size, actual);
  return getRank(call["input"]) - llvm::size(shape);
}

Expr torch_import::layerNorm(Call &call) {
  Expr normal =
      compose::layerNorm(call["input"], getFirstNormalizedAxis(call), call.getFloat("eps"));
  return scaleAndShift(normal, call["weight"], call["bias"]);
}

Expr torch_import::groupNorm(Call &call) {
  Expr normal = compose::groupNorm(call["input"], call.getInt("num_groups"), call.getFloat("eps"));
  return scaleAndShiftChannels(normal, call["weight"], call["bias"]);
}

/// The native forms also return statistics, which only training reads.
static Object finishNorm(const Call &call, Value result) {
  return call.name.contains("native") ? Object(List{result, {}, {}}) : result;
}

static Object applyLayerNorm(Call &call) { return finishNorm(call, layerNorm(call)); }
static Object applyGroupNorm(Call &call) { return finishNorm(call, groupNorm(call)); }

static Object applyRmsNorm(Call &call) {
  double epsilon = call.get("eps").getNumber().value_or(
      call["input"].getElement().isF64() ? DBL_EPSILON : FLT_EPSILON);
  return scaleAndShift(rmsNorm(call["input"], getFirstNormalizedAxis(call), epsilon),
                       call["weight"], {});
}

static Object applyBatchNorm(Call &call) {
  Expr x = call["input"];
  double epsilon = call.getFloat("eps");
  if (!call.checkRank(x, 2, kMaxRank, "an input"))
    return {};
  if (call.name == "aten::instance_norm" && call.getFlag("training"))
    return scaleAndShiftChannels(groupNorm(x, getDims(x)[1], epsilon), call["weight"],
                                 call["bias"]);
  // Without running statistics nothing is trained. Weight standardization is written like this.
  if (call.getFlag("training") && !call.has("mean") && !call.has("variance")) {
    Value channels = replaceAxes(call, swapAxes(call, x, 0, 1), 0, 0, Dim(1));
    Value normal = dropAxes(call, groupNorm(Expr(call, channels), getDims(x)[1], epsilon), 0);
    return finishNorm(call, scaleAndShiftChannels(Expr(call, swapAxes(call, normal, 0, 1)),
                                                  call["weight"], call["bias"]));
  }
  if (!call.check(!call.getFlag("training") && call.has("mean") && call.has("variance"),
                  "batch norm in training mode is not supported; call model.eval() before saving"))
    return {};
  return finishNorm(
      call, batchNorm(x, call["weight"], call["bias"], call["mean"], call["variance"], epsilon));
}

static Object applyWeightNorm(Call &call) {
  Expr direction = call["v"];
  auto axes = llvm::to_vector(llvm::seq(getRank(direction)));
  // Only -1 stands for no axis.
  llvm::erase(axes, call.getInt("dim") + (call.getInt("dim") < -1 ? getRank(direction) : 0));
  Value weights =
      direction * (call["g"] / sqrt(reduce(direction * direction, Combiner::Add, axes)));
  return call.name.ends_with("interface") ? Object(List{weights, {}}) : weights;
}

static Object applyAttention(Call &call) {
  Value queries = call["query"], keys = call["key"], values = call["value"];
  for (Value each : {queries, keys, values})
    if (!call.checkRank(each, call.getFlag("enable_gqa") ? 3 : 2, kMaxRank,
                        "queries, keys and values"))
      return {};
  call.check(call.getFloat("dropout_p") == 0, "dropout is random; call model.eval() before saving");
  if (call.getFlag("enable_gqa")) {
    keys = shareHeads(call, keys, getDims(queries)[getRank(queries) - 3]);
    values = shareHeads(call, values, getDims(queries)[getRank(queries) - 3]);
  }
  Expr scores = attentionScores(call, queries, keys, call.get("scale").getNumber());
  int64_t rank = getRank(scores);
  if (call.getFlag("is_causal"))
    scores = applyMask(scores,
                       keyOffsets(call, getDims(scores)[rank - 2], getDims(scores)[rank - 1]) <= 0);
  return matmul(call,
                call.has("attn_mask") ? maskedSoftmax(applyMask(scores, call["attn_mask"]))
                                      : softmax(scores, rank - 1, rank),
                values);
}

void torch_import::registerLayerOps(OperatorTable &table) {
  table.add("linear", "Tensor input, Tensor weight, Tensor? bias=None", applyLinear);
  table.add("matmul mm bmm", "Tensor self, Tensor other", multiply);
  table.add("addmm baddbmm", "Tensor self, Tensor lhs, Tensor rhs, float beta=1, float alpha=1",
            multiplyAndAdd);
  table.add("einsum", "str equation, Tensor[] tensors, ...", contract);
  table.add("scaled_dot_product_attention",
            "Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0, "
            "int is_causal=0, float? scale=None, int enable_gqa=0",
            applyAttention);

  table.add("conv1d conv2d conv3d",
            "Tensor input, Tensor weight, Tensor? bias=None, int[] stride=1, int[] padding=0, "
            "int[] dilation=1, int groups=1, int transposed=0",
            applyConvolution);
  table.add("conv1d conv2d conv3d _convolution_mode",
            "Tensor input, Tensor weight, Tensor? bias, int[] stride, str padding, "
            "int[] dilation=1, int groups=1",
            applyNamedPadding);
  table.add("convolution _convolution",
            "Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, "
            "int[] dilation, int transposed, int[] output_padding, int groups, ...",
            applyConvolution);
  table.add("conv_transpose1d conv_transpose2d",
            "Tensor input, Tensor weight, Tensor? bias=None, int[] stride=1, int[] padding=0, "
            "int[] output_padding=0, int groups=1, int[] dilation=1, int transposed=1",
            applyConvolution);
  table.add("max_pool1d max_pool2d max_pool3d max_pool2d_with_indices quantized::max_pool1d "
            "quantized::max_pool2d",
            "Tensor self, int[] kernel_size, int[] stride=[], int[] padding=0, int[] dilation=1, "
            "int ceil_mode=0",
            applyPool, Sharing::QParams);
  table.add("avg_pool1d avg_pool2d avg_pool3d",
            "Tensor self, int[] kernel_size, int[] stride=[], int[] padding=0, int ceil_mode=0, "
            "int count_include_pad=1, int? divisor_override=None, int[] dilation=1",
            applyPool, Sharing::Requantized);
  table.add("max_pool1d max_pool2d max_pool3d",
            "Tensor self, size[] kernel_size, size[] stride=[], int[] padding=0, "
            "int[] dilation=1, int ceil_mode=0",
            applyWholePool, Sharing::QParams);
  table.add("avg_pool1d avg_pool2d avg_pool3d",
            "Tensor self, size[] kernel_size, size[] stride=[], int[] padding=0, int ceil_mode=0, "
            "int count_include_pad=1, int? divisor_override=None, int[] dilation=1",
            applyWholePool, Sharing::Requantized);

  table.add("layer_norm native_layer_norm",
            "Tensor input, size[] normalized_shape, Tensor? weight=None, Tensor? bias=None, "
            "float eps=1e-5, ...",
            applyLayerNorm);
  table.add("rms_norm",
            "Tensor input, size[] normalized_shape, Tensor? weight=None, float? eps=None",
            applyRmsNorm);
  table.add(
      "group_norm",
      "Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, float eps=1e-5, ...",
      applyGroupNorm);
  table.add(
      "native_group_norm",
      "Tensor input, Tensor? weight, Tensor? bias, size batch, size channels, size positions, "
      "int num_groups, float eps",
      applyGroupNorm);
  table.add("batch_norm native_batch_norm _native_batch_norm_legit instance_norm",
            "Tensor input, Tensor? weight, Tensor? bias, Tensor? mean, Tensor? variance, "
            "int training, float momentum, float eps, ...",
            applyBatchNorm);
  table.add("_native_batch_norm_legit_no_training",
            "Tensor input, Tensor? weight, Tensor? bias, Tensor mean, Tensor variance, "
            "float momentum, float eps, int training=0",
            applyBatchNorm);
  table.add("_weight_norm _weight_norm_interface", "Tensor v, Tensor g, int dim=0",
            applyWeightNorm);
}
