#include "OperatorTable.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::onnx_import;

static Value transposeMatrix(Node &node, Value matrix) {
  return node.create<TransposeOp>(matrix, ArrayRef<int64_t>{1, 0});
}

static Value broadcastBatch(Node &node, Value matrices, ArrayRef<Dim> batch) {
  Dims from = getDims(matrices), to(batch);
  to.append(from.end() - 2, from.end());
  node.requireBroadcast(from, to);
  return node.create<BroadcastOp>(matrices, to);
}

/// NumPy's matmul.
static LogicalResult importProduct(Node &node, Type element, Value lhsZeroPoint = {},
                                   Value rhsZeroPoint = {}) {
  Value lhs = node.getInput(0), rhs = node.getInput(1);
  Dims left = getDims(lhs), right = getDims(rhs);
  if (left.empty() || right.empty())
    return node.emitError() << "cannot multiply " << formatDims(left) << " by "
                            << formatDims(right);
  node.requireEqual(left.back(), right[right.size() == 1 ? 0 : right.size() - 2]);

  if (right.size() <= 2) {
    Value weights = right.size() == 2 ? transposeMatrix(node, rhs)
                                      : node.create<ReshapeOp>(rhs, Dims{1, right[0]});
    Value result = node.create<DenseOp>(lhs, weights, element, lhsZeroPoint, rhsZeroPoint);
    if (right.size() == 1)
      result = node.create<ReshapeOp>(result, ArrayRef(left).drop_back());
    return node.setOutputs(result);
  }

  if (left.size() == 1)
    lhs = node.create<ReshapeOp>(lhs, Dims{1, left[0]});
  Dims batch =
      broadcastDims(ArrayRef<Dim>(getDims(lhs)).drop_back(2), ArrayRef(right).drop_back(2));
  lhs = broadcastBatch(node, lhs, batch);
  rhs = broadcastBatch(node, rhs, batch);
  Value result = node.create<BatchMatmulOp>(lhs, rhs, element, lhsZeroPoint, rhsZeroPoint);
  if (left.size() == 1) {
    batch.push_back(right.back());
    result = node.create<ReshapeOp>(result, batch);
  }
  return node.setOutputs(result);
}

static LogicalResult importMatMul(Node &node) {
  return importProduct(node, node.getBuilder().getF32Type());
}

static Value getZeroPoint(Node &node, size_t operand) {
  Value zeroPoint = node.getInput(operand + 2);
  if (!zeroPoint)
    return node.scalarLike(node.getInput(operand), 0);
  Dims dims = getDims(zeroPoint);
  if (product(dims) == 1)
    return node.create<ReshapeOp>(zeroPoint, Dims());
  if (operand == 0 && dims.size() == 1)
    return node.create<ReshapeOp>(zeroPoint, Dims{dims[0], 1});
  return zeroPoint;
}

static LogicalResult importMatMulInteger(Node &node) {
  Value lhsZeroPoint = getZeroPoint(node, 0), rhsZeroPoint = getZeroPoint(node, 1);
  return importProduct(node, node.getBuilder().getI32Type(), lhsZeroPoint, rhsZeroPoint);
}

static LogicalResult importGemm(Node &node) {
  Value lhs = node.getInput(0), rhs = node.getInput(1);
  if (getRank(lhs) != 2 || getRank(rhs) != 2)
    return node.emitError() << "expected two matrices, got " << formatDims(getDims(lhs)) << " and "
                            << formatDims(getDims(rhs));
  if (node.getInt("transA", 0))
    lhs = transposeMatrix(node, lhs);
  if (!node.getInt("transB", 0))
    rhs = transposeMatrix(node, rhs);
  node.requireEqual(getDims(lhs)[1], getDims(rhs)[1]);

  auto scale = [&](Value value, float factor) {
    return factor == 1 ? value : node.create<MulOp>(value, node.scalarLike(value, factor));
  };
  Value result = node.create<DenseOp>(lhs, rhs, node.getBuilder().getF32Type());
  result = scale(result, node.getFloat("alpha", 1));
  float beta = node.getFloat("beta", 1);
  if (Value bias = node.getInput(2); bias && beta != 0)
    result = node.combine<AddOp>(result, scale(bias, beta));
  return node.setOutputs(result);
}

void onnx_import::registerProductOps(OperatorTable &table) {
  table.add("Gemm", Opsets{7}, Inputs{2, 3}, importGemm);
  table.add("MatMul", Opsets{1}, Inputs{2}, importMatMul);
  table.add("MatMulInteger", Opsets{10}, Inputs{2, 4}, importMatMulInteger);
}
