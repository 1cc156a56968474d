#include "OperatorTable.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::onnx_import;

/// Applies a function of rows to the axes from `axis` on, taken as one.
static Value onTrailingAxes(Node &node, Value input, int64_t axis,
                            function_ref<Value(Value)> onRows) {
  Dims dims = getDims(input), merged(ArrayRef(dims).take_front(axis));
  merged.push_back(product(ArrayRef(dims).drop_front(axis)));
  if (merged == dims)
    return onRows(input);
  return node.create<ReshapeOp>(onRows(node.create<ReshapeOp>(input, merged)), dims);
}

static LogicalResult importSoftmax(Node &node) {
  Value input = node.getInput(0);
  bool mergesAxes = node.getOpset() < 13;
  FailureOr<int64_t> axis = node.getAxis(mergesAxes ? 1 : -1, getRank(input));
  if (failed(axis))
    return failure();
  auto softmax = [&](Value rows) { return node.create<SoftmaxOp>(rows.getType(), rows); };
  if (mergesAxes || *axis == getRank(input) - 1)
    return node.setOutputs(onTrailingAxes(node, input, *axis, softmax));
  SmallVector<int64_t> swap = llvm::to_vector(llvm::seq(getRank(input)));
  std::swap(swap[*axis], swap.back());
  return node.setOutputs(
      node.create<TransposeOp>(softmax(node.create<TransposeOp>(input, swap)), swap));
}

static LogicalResult importLayerNormalization(Node &node) {
  Value input = node.getInput(0);
  FailureOr<int64_t> axis = node.getAxis(-1, getRank(input));
  if (failed(axis))
    return failure();
  if (node.getInt("stash_type", 1) != 1)
    return node.emitError() << "'stash_type' must be FLOAT";
  APFloat epsilon(node.getFloat("epsilon", 1e-5F));
  Value result = onTrailingAxes(node, input, *axis, [&](Value rows) {
    return node.create<LayerNormOp>(rows.getType(), rows, epsilon);
  });
  result = node.combine<MulOp>(result, node.getInput(1));
  if (Value shift = node.getInput(2))
    result = node.combine<AddOp>(result, shift);
  return node.setOutputs(result);
}

template <bool IsMean>
static LogicalResult importReduce(Node &node) {
  Value result = node.getInput(0);
  Dims dims = getDims(result), kept;
  FailureOr<SmallVector<int64_t>> axes = node.getAxes(1, IsMean ? 18 : 13, getRank(result));
  if (failed(axes))
    return failure();
  bool reducesAll = !node.getInt("noop_with_empty_axes", 0) && axes->empty();

  Dim count = 1;
  for (int64_t axis : llvm::reverse(llvm::seq(getRank(result)))) {
    if (reducesAll || llvm::is_contained(*axes, axis)) {
      result = node.create<SumOp>(result, axis);
      count = count * dims[axis];
    } else {
      kept.insert(kept.begin(), dims[axis]);
    }
  }
  if (IsMean)
    result = node.create<DivOp>(
        result, node.create<CastOp>(node.sizeScalar(count), getElementTypeOrSelf(result)));
  return node.setOutputs(node.getInt("keepdims", 1) ? result
                                                    : node.create<ReshapeOp>(result, kept));
}

void onnx_import::registerReductionOps(OperatorTable &table) {
  table.add("LayerNormalization", Opsets{17}, Inputs{2, 3}, importLayerNormalization);
  table.add("ReduceMean", Opsets{1}, Inputs{1, 2}, importReduce</*IsMean=*/true>);
  table.add("ReduceSum", Opsets{1}, Inputs{1, 2}, importReduce</*IsMean=*/false>);
  table.add("Softmax", Opsets{1}, Inputs{1}, importSoftmax);
}
