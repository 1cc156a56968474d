#include "Call.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::torch_import;

/// PyTorch's quantized kernels use a fixed scale and zero point for functions of a known range.
static Object roundToRange(Call &call, Value result, double lowest) {
  const std::optional<QParams> &qparams = call.getCell("self").qparams;
  if (!qparams)
    return result;
  Type integer = getElementTypeOrSelf(qparams->zeroPoint);
  double zeroPoint = static_cast<double>(getIntegerRange(integer).first) - lowest * 128;
  return call.roundImplicitly(result, {call.scalar(call.getF32Type(), (1 - lowest) / 256),
                                       call.scalar(integer, zeroPoint)});
}

static Object applySigmoid(Call &call) {
  return roundToRange(call, sigmoid(call.getReal("self")), 0);
}
static Object applyTanh(Call &call) { return roundToRange(call, tanh(call.getReal("self")), -1); }
static Object applyHardSigmoid(Call &call) {
  return roundToRange(call, hardSigmoid(call.getReal("self")), 0);
}
static Object applyRelu(Call &call) { return max(call["self"], 0); }
static Object applyRelu6(Call &call) { return min(max(call["self"], 0), 6); }
static Object applySilu(Call &call) { return call["self"] * sigmoid(call.getReal("self")); }
static Object applyMish(Call &call) { return call["self"] * tanh(softplus(call.getReal("self"))); }
static Object applyHardSwish(Call &call) {
  return call["self"] * hardSigmoid(call.getReal("self"));
}
static Object applyLeakyRelu(Call &call) {
  return leakyRelu(call.getReal("self"), call.getFloat("negative_slope"));
}

static Object applyHardTanh(Call &call) {
  Expr x = call["self"], raised = max(x, call.getScalar("min_val", x));
  return min(raised, call.getScalar("max_val", x));
}

static Object applyThreshold(Call &call) {
  Expr x = call["self"], isLow = x <= call.getScalar("threshold", x);
  return select(isLow, call.getScalar("value", x), x);
}

static Object applyGelu(Call &call) {
  return call.getString("approximate") == "tanh" ? geluByTanh(call.getReal("self"))
                                                 : call["self"].apply<GeluOp>();
}

static Object applyElu(Call &call) {
  call.check(call.getFloat("input_scale") == 1, "only an input_scale of 1 is supported");
  return elu(call.getReal("self"), call.getFloat("alpha")) * call.getFloat("scale");
}

static Object applySoftplus(Call &call) {
  Expr scaled = call.getReal("self") * call.getFloat("beta");
  return select(scaled > call.getFloat("threshold"), call["self"],
                softplus(scaled) / call.getFloat("beta"));
}

static Object applyPRelu(Call &call) {
  int64_t rank = std::max<int64_t>(getRank(call["self"]), 2);
  return leakyRelu(call["self"], {call, alongAxis(call, call["weight"], 1, rank)});
}

static Object applyGlu(Call &call) {
  int64_t axis = call.getInt("dim");
  Dim half = Dim::floorDiv(getDims(call["self"])[axis], 2);
  SmallVector<Value> halves = split(call, call["self"], axis, {half, half});
  return Expr(call, halves[0]) * sigmoid({call, halves[1]});
}

static Expr getScores(Call &call) {
  return call.has("dtype") ? call.convertTo("self", call.getDType({})) : call.getReal("self");
}

template <Expr (*Function)(Expr, int64_t, int64_t)>
static Object applyAlongAxis(Call &call) {
  return Function(getScores(call), call.getInt("dim"), call.getInt("dim") + 1);
}

static Object applySafeSoftmax(Call &call) {
  int64_t axis = call.getInt("dim"), last = getRank(call["self"]) - 1;
  return swapAxes(call, maskedSoftmax({call, swapAxes(call, getScores(call), axis, last)}), axis,
                  last);
}

static Object applyDropout(Call &call) {
  call.check(!call.getFlag("train") || call.getFloat("p") == 0,
             "dropout in training mode is random; call model.eval() before saving");
  return call.get("self");
}

void torch_import::registerActivationOps(OperatorTable &table) {
  table.add("sigmoid", "Tensor self", applySigmoid, Sharing::Custom);
  table.add("tanh", "Tensor self", applyTanh, Sharing::Custom);
  table.add("hardsigmoid", "Tensor self", applyHardSigmoid, Sharing::Custom);
  table.add("relu", "Tensor self", applyRelu, Sharing::QParams);
  table.add("relu6 quantized::relu6", "Tensor self, ...", applyRelu6, Sharing::Requantized);
  table.add("hardtanh", "Tensor self, float min_val=-1, float max_val=1", applyHardTanh,
            Sharing::Requantized);
  table.add("leaky_relu", "Tensor self, float negative_slope=0.01", applyLeakyRelu,
            Sharing::Requantized);
  table.add("threshold quantized::threshold", "Tensor self, float threshold, float value",
            applyThreshold, Sharing::Requantized);
  table.add("gelu", "Tensor self, str approximate=none", applyGelu, Sharing::Requantized);
  table.add("silu", "Tensor self", applySilu);
  table.add("mish", "Tensor self", applyMish);
  table.add("hardswish", "Tensor self", applyHardSwish);
  table.add("elu", "Tensor self, float alpha=1, float scale=1, float input_scale=1", applyElu);
  table.add("softplus", "Tensor self, float beta=1, float threshold=20", applySoftplus);
  table.add("prelu", "Tensor self, Tensor weight", applyPRelu);
  table.add("glu", "Tensor self, axis dim=-1", applyGlu);
  StringRef typed = "Tensor self, axis dim, int? dtype=None, ...";
  StringRef native = "Tensor self, axis dim, int half_to_float, int? dtype=None";
  table.add("softmax", typed, applyAlongAxis<softmax>);
  table.add("_softmax", native, applyAlongAxis<softmax>);
  table.add("log_softmax", typed, applyAlongAxis<logSoftmax>);
  table.add("_log_softmax", native, applyAlongAxis<logSoftmax>);
  table.add("_safe_softmax", typed, applySafeSoftmax);
  table.add("dropout feature_dropout", "Tensor self, float p, int train", applyDropout,
            Sharing::Custom);
}
