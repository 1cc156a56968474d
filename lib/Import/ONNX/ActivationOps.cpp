#include "OperatorTable.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;

/// Computes in floats even for an integer input, since the formulas have fractional constants.
template <Expr (*Function)(Node &, Expr)>
static LogicalResult importOnFloats(Node &node) {
  if (!node.check(isReal(node[0].getElement()), "expected floats"))
    return failure();
  return node.setOutput(Function(node, node[0]));
}

static Expr applyElu(Node &node, Expr x) { return elu(x, node.getFloat("alpha", 1)); }
static Expr applyHardSwish(Node &, Expr x) { return x * hardSigmoid(x); }
static Expr applyLeakyRelu(Node &node, Expr x) {
  return leakyRelu(x, node.getFloat("alpha", 0.01F));
}
static Expr applyMish(Node &, Expr x) { return x * tanh(softplus(x)); }
static Expr applySigmoid(Node &, Expr x) { return sigmoid(x); }
static Expr applySoftplus(Node &, Expr x) { return softplus(x); }
static Expr applySwish(Node &node, Expr x) { return x * sigmoid(x * node.getFloat("alpha", 1)); }

static Expr applyGelu(Node &node, Expr x) {
  return node.getChoice("approximate", {"none", "tanh"}) ? geluByTanh(x) : x.apply<GeluOp>();
}

static Expr applyGeGLU(Node &node, Expr x) { return applyGelu(node, x) * node[1]; }
static Expr applySwiGLU(Node &node, Expr x) { return applySwish(node, x) * node[1]; }
static Expr applySoftsign(Node &, Expr x) { return x / (1 + abs(x)); }

static Expr applyCelu(Node &node, Expr x) {
  float alpha = node.getFloat("alpha", 1);
  // A negative alpha makes the exponent positive.
  Expr scaled = x / alpha;
  return select(x < 0, (alpha > 0 ? elu(scaled, 1) : exp(scaled) - 1) * alpha, x);
}

static Expr applyThresholdedRelu(Node &node, Expr x) {
  return select(x > node.getFloat("alpha", 1), x, 0);
}

static LogicalResult importShrink(Node &node) {
  float bias = node.getFloat("bias", 0), threshold = node.getFloat("lambd", 0.5F);
  Expr x = node[0], real = isReal(x.getElement()) ? x : x.cast(node.getBuilder().getF64Type());
  // With a whole bias, an integer input stays an integer, so that it loses no digits.
  Expr moved = bias == std::floor(bias) ? x : real;
  Expr result = select(real < -threshold, moved + bias, select(real > threshold, moved - bias, 0));
  return node.setOutput(convert(result, x.getElement()));
}

static Expr applyBiasGelu(Node &node, Expr x) { return (x + node[1]).apply<GeluOp>(); }

static Expr applyFastGelu(Node &node, Expr x) {
  return geluByTanh(scaleAndShift(x, {}, node.getInput(1)));
}

static Expr applyQuickGelu(Node &node, Expr x) {
  return x * sigmoid(x * node.getFloat("alpha", 1.702F));
}

static Expr applyHardSigmoid(Node &node, Expr x) {
  return hardSigmoid(x, node.getFloat("alpha", 0.2F), node.getFloat("beta", 0.5F));
}

static Expr applySelu(Node &node, Expr x) {
  return elu(x, node.getFloat("alpha", 1.67326319F)) * node.getFloat("gamma", 1.05070102F);
}

static LogicalResult importRelu(Node &node) { return node.setOutput(max(node[0], 0)); }

static LogicalResult importPRelu(Node &node) {
  Value slope = node[1];
  // Before opset 7, a list has one slope for each channel.
  if (node.getOpset() < 7 && getRank(slope) == 1 && getRank(node[0]) > 1)
    slope = alongAxis(node, slope, 1, getRank(node[0]));
  return node.setOutput(leakyRelu(node[0], {node, slope}));
}

static Expr hardmax(Expr x, int64_t first, int64_t end) {
  Composer &c = x.getComposer();
  Value merged = mergeAxes(c, x, first, end);
  Expr winners(c, topPositions(c, merged, first, 1, /*largest=*/true));
  Expr positions(c, alongAxis(c, c.iota(getDims(merged)[first]), first, getRank(merged)));
  return x.with(c.reshape(equal(positions, winners).cast(x.getElement()), getDims(x)));
}

template <Expr (*Function)(Expr, int64_t, int64_t)>
static LogicalResult importSoftmax(Node &node) {
  bool mergesAxes = node.getOpset() < 13;
  FailureOr<int64_t> axis = node.getAxis(mergesAxes ? 1 : -1, getRank(node[0]));
  if (failed(axis))
    return failure();
  int64_t end = mergesAxes ? getRank(node[0]) : *axis + 1;
  return node.setOutput(Function(node[0], *axis, end));
}

void onnx_import::registerActivationOps(OperatorTable &table) {
  table.add("Celu", Opsets{12}, Inputs{1}, importOnFloats<applyCelu>);
  table.add("Elu", Opsets{1}, Inputs{1}, importOnFloats<applyElu>);
  table.add("GeGLU", Opsets{29}, Inputs{2}, importOnFloats<applyGeGLU>);
  table.add("Gelu", Opsets{20}, Inputs{1}, importOnFloats<applyGelu>);
  table.add("Hardmax", Opsets{1}, Inputs{1}, importSoftmax<hardmax>);
  table.add("HardSigmoid", Opsets{1}, Inputs{1}, importOnFloats<applyHardSigmoid>);
  table.add("HardSwish", Opsets{14}, Inputs{1}, importOnFloats<applyHardSwish>);
  table.add("LeakyRelu", Opsets{1}, Inputs{1}, importOnFloats<applyLeakyRelu>);
  table.add("LogSoftmax", Opsets{1}, Inputs{1}, importSoftmax<logSoftmax>);
  table.add("Mish", Opsets{18}, Inputs{1}, importOnFloats<applyMish>);
  table.add("PRelu", Opsets{1}, Inputs{2}, importPRelu);
  table.add("Relu", Opsets{1}, Inputs{1}, importRelu);
  table.add("Selu", Opsets{6}, Inputs{1}, importOnFloats<applySelu>);
  table.add("Shrink", Opsets{9}, Inputs{1}, importShrink);
  table.add("Sigmoid", Opsets{1}, Inputs{1}, importOnFloats<applySigmoid>);
  table.add("Softmax", Opsets{1}, Inputs{1}, importSoftmax<softmax>);
  table.add("Softplus", Opsets{1}, Inputs{1}, importOnFloats<applySoftplus>);
  table.add("Softsign", Opsets{1}, Inputs{1}, importOnFloats<applySoftsign>);
  table.add("SwiGLU", Opsets{28}, Inputs{2}, importOnFloats<applySwiGLU>);
  table.add("Swish", Opsets{24}, Inputs{1}, importOnFloats<applySwish>);
  table.add("ThresholdedRelu", Opsets{10}, Inputs{1}, importOnFloats<applyThresholdedRelu>);
  table.addMicrosoft("BiasGelu", Inputs{2}, importOnFloats<applyBiasGelu>);
  table.addMicrosoft("FastGelu", Inputs{1, 2}, importOnFloats<applyFastGelu>);
  table.addMicrosoft("Gelu", Inputs{1}, importOnFloats<applyGelu>);
  table.addMicrosoft("QuickGelu", Inputs{1}, importOnFloats<applyQuickGelu>);
}
