#include "OperatorTable.h"
#include "TensorData.h"
#include <onnx.pb.h>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;

using Conversion =
    function_ref<Value(Value input, Value scale, Value zeroPoint, std::optional<int64_t> axis)>;

/// Quantizers may write a single scale at any rank. Parameters that are neither a single value nor
/// a list are broadcast to one value for each element.
static Value convert(Node &node, Value input, Value scale, Value zeroPoint, int64_t axis,
                     Conversion build) {
  if (!node.check(scale != nullptr, "a scale is missing"))
    return input;
  scale = getProductZeroPoint(node, scale, scale);
  zeroPoint = getProductZeroPoint(node, zeroPoint, zeroPoint);
  if (getRank(scale) == 0 && getRank(zeroPoint) == 0)
    return build(input, scale, zeroPoint, std::nullopt);

  Dims dims = getDims(input);
  if (getRank(scale) > 1 || getRank(zeroPoint) > 1) {
    auto flatten = [&](Value x) { return node.reshape(broadcast(node, x, dims), product(dims)); };
    Value values = flatten(input), scales = flatten(scale);
    return node.reshape(build(values, scales, flatten(zeroPoint), 0), dims);
  }
  FailureOr<int64_t> normal = node.normalizeAxis(axis, getRank(input));
  if (failed(normal))
    return input;
  if (getRank(scale) == 1)
    node.requireEqual(dims[*normal], getDims(scale)[0]);
  return build(input, scale, zeroPoint, normal);
}

Value onnx_import::dequantize(Node &node, Value input, Value scale, Value zeroPoint, int64_t axis) {
  if (!node.check(input != nullptr, "a quantized input is missing"))
    return node.getInput(0);
  return convert(node, input, scale, zeroPoint ? zeroPoint : node.scalarLike(input, 0), axis,
                 [&](auto... operands) { return node.create<DequantizeOp>(operands...); });
}

Value onnx_import::quantize(Node &node, Value input, Value scale, Value zeroPoint, Type element,
                            int64_t axis) {
  return convert(node, input, scale, zeroPoint ? zeroPoint : node.scalar(element, 0), axis,
                 [&](auto... operands) { return node.create<QuantizeOp>(operands...); });
}

/// Repeats the parameters of each block along the axis. `parameter` may be null.
static Value expandBlocks(Node &node, Value parameter) {
  int64_t blockSize = node.getInt("block_size", 0), rank = getRank(node[0]);
  if (blockSize == 0 || !parameter)
    return parameter;
  FailureOr<int64_t> axis = node.getAxis(1, rank);
  if (failed(axis) || !node.check(blockSize > 0, "block_size is negative") ||
      !node.checkRank(parameter, rank, rank, "blocked parameters"))
    return parameter;
  Dims dims = getDims(parameter);
  Dim length = getDims(node[0])[*axis];
  node.requireEqual(dims[*axis], Dim::ceilDiv(length, blockSize));
  dims.insert(dims.begin() + *axis + 1, blockSize);
  Value blocks = broadcast(node, replaceAxes(node, parameter, *axis + 1, *axis + 1, Dim(1)), dims);
  return node.create<SliceOp>(mergeAxes(node, blocks, *axis, *axis + 2), *axis, Dim(0), length);
}

static void requireFloatAttr(Node &node, StringRef name) {
  int64_t dataType = node.getInt(name, 0);
  node.check(dataType == 0 || dataType == onnx::TensorProto::FLOAT ||
                 dataType == onnx::TensorProto::FLOAT16,
             "'" + name + "' must be FLOAT or FLOAT16");
}

static LogicalResult importQuantizeLinear(Node &node) {
  node.getInt("saturate", 1); // Concerns only 8-bit floats.
  requireFloatAttr(node, "precision");
  int64_t dataType = node.getInt("output_dtype", 0);
  auto [width, element] = getNarrowType(node.getLoc().getContext(), dataType);
  if (!width) {
    FailureOr<Type> type = dataType ? node.getElementType(dataType)
                                    : node.getBuilder().getIntegerType(8, /*isSigned=*/false);
    if (failed(type))
      return failure();
    element = *type;
    width = node.getModel().narrowWidths.lookup(node.getInput(2));
  }
  Value scale = expandBlocks(node, node[1]), zeroPoint = expandBlocks(node, node.getInput(2));
  Expr result(node, quantize(node, node[0].cast(node.getF32Type()), scale, zeroPoint, element,
                             node.getInt("axis", 1)));
  if (width) {
    double lowest = isUnsigned(result.getElement()) ? 0 : -std::ldexp(0.5, static_cast<int>(width));
    result = min(max(result, lowest), lowest + std::ldexp(1, static_cast<int>(width)) - 1);
    node.getModel().narrowWidths[result] = width;
  }
  return node.setOutput(result);
}

static LogicalResult importDequantizeLinear(Node &node) {
  requireFloatAttr(node, "output_dtype");
  Value scale = expandBlocks(node, node[1]), zeroPoint = expandBlocks(node, node.getInput(2));
  int64_t axis = node.getInt("axis", 1);
  Value result = dequantize(node, node[0], scale, zeroPoint, axis);
  if (int64_t blockSize = node.getInt("block_size", 0); blockSize > 0)
    node.getModel().blockedTensors[result] = {node[0], node[1], node.getInput(2),
                                              axis < 0 ? axis + getRank(result) : axis, blockSize};
  return node.setOutput(result);
}

static LogicalResult importDynamicQuantizeLinear(Node &node) {
  auto [scale, zeroPoint] = chooseByteParameters(node.getBuilder(), node.getLoc(), node[0]);
  return node.setOutputs({node.create<QuantizeOp>(node[0], scale, zeroPoint), scale, zeroPoint});
}

void onnx_import::registerQuantizationOps(OperatorTable &table) {
  table.add("DequantizeLinear", Opsets{10}, Inputs{2, 3}, importDequantizeLinear);
  table.add("DynamicQuantizeLinear", Opsets{11}, Inputs{1}, importDynamicQuantizeLinear);
  table.add("QuantizeLinear", Opsets{10}, Inputs{2, 3}, importQuantizeLinear);
  table.addMicrosoft("DequantizeLinear", Inputs{2, 3}, importDequantizeLinear);
  table.addMicrosoft("QuantizeLinear", Inputs{2, 3}, importQuantizeLinear);
}
