#include "OperatorTable.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;

/// The formulas have fractions in them, which an integer type would not hold.
template <Expr (*Function)(Node &, Expr)>
static LogicalResult importOnFloats(Node &node) {
  if (!node.check(node[0].getElement().isF32(), "expected floats"))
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
static LogicalResult importPRelu(Node &node) { return node.setOutput(leakyRelu(node[0], node[1])); }

template <bool Logarithmic>
static LogicalResult importSoftmax(Node &node) {
  bool mergesAxes = node.getOpset() < 13;
  FailureOr<int64_t> axis = node.getAxis(mergesAxes ? 1 : -1, getRank(node[0]));
  if (failed(axis))
    return failure();
  int64_t end = mergesAxes ? getRank(node[0]) : *axis + 1;
  return node.setOutput((Logarithmic ? logSoftmax : softmax)(node[0], *axis, end));
}

void onnx_import::registerActivationOps(OperatorTable &table) {
  table.add("Elu", Opsets{6}, Inputs{1}, importOnFloats<applyElu>);
  table.add("Gelu", Opsets{20}, Inputs{1}, importOnFloats<applyGelu>);
  table.add("HardSigmoid", Opsets{6}, Inputs{1}, importOnFloats<applyHardSigmoid>);
  table.add("HardSwish", Opsets{14}, Inputs{1}, importOnFloats<applyHardSwish>);
  table.add("LeakyRelu", Opsets{6}, Inputs{1}, importOnFloats<applyLeakyRelu>);
  table.add("LogSoftmax", Opsets{1}, Inputs{1}, importSoftmax</*Logarithmic=*/true>);
  table.add("Mish", Opsets{18}, Inputs{1}, importOnFloats<applyMish>);
  table.add("PRelu", Opsets{7}, Inputs{2}, importPRelu);
  table.add("Relu", Opsets{6}, Inputs{1}, importRelu);
  table.add("Selu", Opsets{6}, Inputs{1}, importOnFloats<applySelu>);
  table.add("Sigmoid", Opsets{6}, Inputs{1}, importOnFloats<applySigmoid>);
  table.add("Softmax", Opsets{1}, Inputs{1}, importSoftmax</*Logarithmic=*/false>);
  table.add("Softplus", Opsets{1}, Inputs{1}, importOnFloats<applySoftplus>);
  table.add("Swish", Opsets{24}, Inputs{1}, importOnFloats<applySwish>);
  table.addMicrosoft("BiasGelu", Inputs{2}, importOnFloats<applyBiasGelu>);
  table.addMicrosoft("FastGelu", Inputs{1, 2}, importOnFloats<applyFastGelu>);
  table.addMicrosoft("Gelu", Inputs{1}, importOnFloats<applyGelu>);
  table.addMicrosoft("QuickGelu", Inputs{1}, importOnFloats<applyQuickGelu>);
}
