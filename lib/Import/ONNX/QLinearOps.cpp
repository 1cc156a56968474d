// Operators that mean: dequantize, a float operator, quantize.

#include "OperatorTable.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;

/// Quantizes to the type of input `like`, by the scale at input `first` and the zero point after
/// it.
static LogicalResult finishQuantized(Node &node, Value result, size_t first, size_t like = 0) {
  return node.setOutput(quantize(node, result, node.getInput(first), node.getInput(first + 1),
                                 node[like].getElement()));
}

/// An int32 bias has the scale of the sums: the product of the input's and the weights' scales.
static Value dequantizeBias(Node &node, size_t index, float factor = 1) {
  if (!node.getInput(index))
    return {};
  Expr scale = node[1] * node[4];
  return dequantize(node, node[index], factor == 1 ? scale : scale * factor, {}, -1);
}

static LogicalResult importQLinearMatMul(Node &node) {
  Value lhs = dequantizeInput(node, 0, -2), rhs = dequantizeInput(node, 3, -1);
  return node.setOutput(quantize(node, matmul(node, lhs, rhs), node[6], node[7], {}, -2));
}

/// The weights have their channels first even where the input has them last.
static LogicalResult importQLinearConv(Node &node) {
  if (!node.checkRank(node[0], 3, 5, "an input"))
    return failure();
  int64_t channels = node.getFlag("channels_last") ? getRank(node[0]) - 1 : 1;
  Value x = moveAxis(node, dequantizeInput(node, 0, channels), channels, 1);
  Value weights = dequantizeInput(node, 3, 0);
  Value sums = convolve(node, x, weights, dequantizeBias(node, 8));
  return finishQuantized(node, moveAxis(node, sums, 1, channels), 6);
}

static LogicalResult importQGemm(Node &node) {
  Value lhs = dequantizeInput(node, 0),
        rhs = dequantizeInput(node, 3, node.getFlag("transB") ? 0 : 1);
  Value result = gemm(node, lhs, rhs, dequantizeBias(node, 6, node.getFloat("alpha", 1)));
  return node.getInput(7) ? finishQuantized(node, result, 7) : node.setOutput(result);
}

template <typename Op>
static LogicalResult importQLinearBinary(Node &node) {
  Value lhs = dequantizeInput(node, 0), rhs = dequantizeInput(node, 3);
  return finishQuantized(node, node.combine<Op>(lhs, rhs), 6);
}

static Expr getReal(Node &node) { return {node, dequantizeInput(node, 0)}; }

static LogicalResult importQLinearSigmoid(Node &node) {
  return finishQuantized(node, sigmoid(getReal(node)), 3);
}

static LogicalResult importQLinearLeakyRelu(Node &node) {
  return finishQuantized(node, leakyRelu(getReal(node), node.getFloat("alpha", 0.01F)), 3);
}

/// Unlike `Softmax`, it takes the last axis by default at every opset.
static LogicalResult importQLinearSoftmax(Node &node) {
  FailureOr<int64_t> axis = node.getAxis(-1, getRank(node[0]));
  if (failed(axis))
    return failure();
  int64_t end = node.getInt("opset", 13) < 13 ? getRank(node[0]) : *axis + 1;
  // ONNX Runtime multiplies by the scale's reciprocal, rounded down.
  Value scale = 1 / floor(1 / node[3]);
  return node.setOutput(quantize(node, softmax(getReal(node), *axis, end), scale, node.getInput(4),
                                 node[0].getElement()));
}

template <bool IsGlobal>
static LogicalResult importQLinearPool(Node &node) {
  if (!node.checkRank(node[0], 3, kMaxRank, "an input"))
    return failure();
  int64_t channels = node.getFlag("channels_last") ? getRank(node[0]) - 1 : 1;
  Expr x(node, moveAxis(node, getReal(node), channels, 1));
  Value pooled =
      IsGlobal ? mean(x, getPositionAxes(x)) : averagePool(node, x, /*countsOverhang=*/true);
  return finishQuantized(node, moveAxis(node, pooled, 1, channels), 3);
}

static LogicalResult importQLinearWhere(Node &node) {
  Value onTrue = dequantizeInput(node, 1), onFalse = dequantizeInput(node, 4);
  return finishQuantized(node, node.combine<SelectOp>(node[0], onTrue, onFalse), 7, 1);
}

static LogicalResult importQLinearConcat(Node &node) {
  SmallVector<Value> parts;
  for (size_t first = 2; first < node.getInputs().size(); first += 3)
    parts.push_back(dequantizeInput(node, first));
  FailureOr<int64_t> axis = node.getAxis(0, getRank(node[2]));
  if (failed(axis))
    return failure();
  return finishQuantized(node, concat(node, parts, *axis), 0, 2);
}

void onnx_import::registerQLinearOps(OperatorTable &table) {
  table.add("QLinearConv", Opsets{10}, Inputs{8, 9}, importQLinearConv);
  table.add("QLinearMatMul", Opsets{10}, Inputs{8}, importQLinearMatMul);
  table.addMicrosoft("QGemm", Inputs{6, 9}, importQGemm);
  table.addMicrosoft("QLinearAdd", Inputs{2, 8}, importQLinearBinary<AddOp>);
  table.addMicrosoft("QLinearAveragePool", Inputs{2, 5}, importQLinearPool</*IsGlobal=*/false>);
  table.addMicrosoft("QLinearConcat", Inputs{5, Inputs::kAny}, importQLinearConcat);
  table.addMicrosoft("QLinearConv", Inputs{8, 9}, importQLinearConv);
  table.addMicrosoft("QLinearGlobalAveragePool", Inputs{5}, importQLinearPool</*IsGlobal=*/true>);
  table.addMicrosoft("QLinearLeakyRelu", Inputs{2, 5}, importQLinearLeakyRelu);
  table.addMicrosoft("QLinearMul", Inputs{2, 8}, importQLinearBinary<MulOp>);
  table.addMicrosoft("QLinearSigmoid", Inputs{2, 5}, importQLinearSigmoid);
  table.addMicrosoft("QLinearSoftmax", Inputs{2, 5}, importQLinearSoftmax);
  table.addMicrosoft("QLinearWhere", Inputs{9}, importQLinearWhere);
}
