#include "OperatorTable.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;

/// Weights that were dequantized in blocks stay packed.
static Value multiply(Node &node, Value lhs, Value rhs) {
  std::optional<BlockWeights> weights = findBlockWeights(node, rhs, 0);
  return weights ? multiplyBlocks(node, lhs, *weights) : matmul(node, lhs, rhs);
}

static LogicalResult importMatMul(Node &node) {
  return node.setOutput(multiply(node, node[0], node[1]));
}

Value onnx_import::getProductZeroPoint(Node &node, Value operand, Value zeroPoint) {
  if (!zeroPoint)
    return node.scalarLike(operand, 0);
  return product(getDims(zeroPoint)) == 1 ? node.reshape(zeroPoint, {}) : zeroPoint;
}

/// A list of left zero points runs along the rows.
static Expr multiplyIntegers(Node &node, Value lhs, Value lhsZeroPoint, Value rhsZeroPoint) {
  lhsZeroPoint = getProductZeroPoint(node, lhs, lhsZeroPoint);
  if (getRank(lhsZeroPoint) == 1)
    lhsZeroPoint = alongAxis(node, lhsZeroPoint, 0, 2);
  rhsZeroPoint = getProductZeroPoint(node, node[1], rhsZeroPoint);
  return {node, matmulInteger(node, lhs, node[1], lhsZeroPoint, rhsZeroPoint)};
}

static LogicalResult importMatMulInteger(Node &node) {
  return node.setOutput(multiplyIntegers(node, node[0], node.getInput(2), node.getInput(3)));
}

static LogicalResult finishIntegerProduct(Node &node, Expr sums, Value lhsScale, Value rhsScale,
                                          Value bias) {
  auto squeeze = [&](Value scale) { return Expr(node, getProductZeroPoint(node, scale, scale)); };
  Expr scale = squeeze(lhsScale);
  scale = scale * squeeze(rhsScale);
  return node.setOutput(scaleAndShift(sums.cast(node.getF32Type()), scale, bias));
}

static LogicalResult importMatMulIntegerToFloat(Node &node) {
  Expr sums = multiplyIntegers(node, node[0], node.getInput(4), node.getInput(5));
  return finishIntegerProduct(node, sums, node[2], node[3], node.getInput(6));
}

static LogicalResult importDynamicQuantizeMatMul(Node &node) {
  auto [scale, zeroPoint] = chooseByteParameters(node.getBuilder(), node.getLoc(), node[0]);
  Value bytes = node.create<QuantizeOp>(node[0], scale, zeroPoint);
  Expr sums = multiplyIntegers(node, bytes, zeroPoint, node.getInput(3));
  return finishIntegerProduct(node, sums, scale, node[2], node.getInput(4));
}

static Expr scaleBy(Expr x, float factor) {
  if (factor == 1)
    return x;
  Type element = x.getElement();
  if (element.isInteger() && factor != std::floor(factor))
    return convert(x.cast(x.getComposer().getBuilder().getF64Type()) * factor, element);
  return x * factor;
}

Value onnx_import::gemm(Node &node, Value lhs, Value rhs, Value bias) {
  if (!node.checkRank(lhs, 1, kMaxRank, "a left operand") ||
      !node.checkRank(rhs, 2, 2, "a right operand"))
    return lhs;
  if (node.getFlag("transA") && getRank(lhs) > 1)
    lhs = swapAxes(node, lhs, getRank(lhs) - 2, getRank(lhs) - 1);
  if (node.getFlag("transB"))
    rhs = swapAxes(node, rhs, 0, 1);
  Expr result = scaleBy({node, multiply(node, lhs, rhs)}, node.getFloat("alpha", 1));
  float beta = node.getFloat("beta", 1);
  return bias && beta != 0 ? result + scaleBy({node, bias}, beta) : result;
}

static LogicalResult importGemm(Node &node) {
  if (node.getOpset() < 7)
    node.getFlag("broadcast"); // It only permits what later opsets always do.
  return node.setOutput(gemm(node, node[0], node[1], node.getInput(2)));
}

static LogicalResult importFusedMatMul(Node &node) {
  auto orient = [&](Value x, StringRef side) {
    int64_t last = getRank(x) - 1;
    if (node.getFlag(("transBatch" + side).str()) && last > 1)
      x = moveAxis(node, x, 0, last - 1);
    return node.getFlag(("trans" + side).str()) && last > 0 ? swapAxes(node, x, last - 1, last) : x;
  };
  Value lhs = orient(node[0], "A"), rhs = orient(node[1], "B");
  return node.setOutput(scaleBy({node, matmul(node, lhs, rhs)}, node.getFloat("alpha", 1)));
}

static LogicalResult importEinsum(Node &node) {
  return node.setOutput(einsum(node, node.getString("equation", ""), node.getInputs()));
}

void onnx_import::registerProductOps(OperatorTable &table) {
  table.add("Einsum", Opsets{12}, Inputs{1, Inputs::kAny}, importEinsum);
  table.add("Gemm", Opsets{1}, Inputs{2, 3}, importGemm);
  table.add("MatMul", Opsets{1}, Inputs{2}, importMatMul);
  table.add("MatMulInteger", Opsets{10}, Inputs{2, 4}, importMatMulInteger);
  table.addMicrosoft("DynamicQuantizeMatMul", Inputs{3, 5}, importDynamicQuantizeMatMul);
  table.addMicrosoft("FusedMatMul", Inputs{2}, importFusedMatMul);
  table.addMicrosoft("MatMulIntegerToFloat", Inputs{4, 7}, importMatMulIntegerToFloat);
}
