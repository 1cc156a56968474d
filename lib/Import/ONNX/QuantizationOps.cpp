#include "OperatorTable.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::onnx_import;

namespace {

struct Parameters {
  Value scale, zeroPoint;
  std::optional<int64_t> axis;
};

} // namespace

/// Quantizers write a single value with rank 0 or rank 1, as they please.
static Value squeezeSingle(Node &node, Value parameter) {
  return getDims(parameter) == Dims{1} ? node.create<ReshapeOp>(parameter, Dims()) : parameter;
}

static FailureOr<Parameters> getParameters(Node &node, Type defaultElement) {
  if (node.getInt("block_size", 0) != 0)
    return node.emitError() << "blocked quantization is not supported";
  Value zeroPoint = node.getInput(2);
  Parameters parameters = {squeezeSingle(node, node.getInput(1)),
                           zeroPoint
                               ? squeezeSingle(node, zeroPoint)
                               : createScalar(node.getBuilder(), node.getLoc(), defaultElement, 0),
                           std::nullopt};
  node.getInt("axis", 1);
  if (getRank(parameters.scale) == 0 && getRank(parameters.zeroPoint) == 0)
    return parameters;

  FailureOr<int64_t> axis = node.getAxis(1, getRank(node.getInput(0)));
  if (failed(axis))
    return failure();
  parameters.axis = *axis;
  if (getRank(parameters.scale) == 1)
    node.requireEqual(getDims(node.getInput(0))[*axis], getDims(parameters.scale)[0]);
  return parameters;
}

/// The type that an attribute names, or `fallback` if it is absent or zero.
static FailureOr<Type> getTypeAttr(Node &node, StringRef name, Type fallback) {
  int64_t dataType = node.getInt(name, 0);
  return dataType ? node.getElementType(dataType) : fallback;
}

static LogicalResult requireFloatAttr(Node &node, StringRef name) {
  FailureOr<Type> type = getTypeAttr(node, name, node.getBuilder().getF32Type());
  if (succeeded(type) && !type->isF32())
    return node.emitError() << "'" << name << "' must be FLOAT";
  return type;
}

static LogicalResult importQuantizeLinear(Node &node) {
  node.getInt("saturate", 1); // Concerns only 8-bit floats.
  FailureOr<Type> element =
      getTypeAttr(node, "output_dtype", node.getBuilder().getIntegerType(8, /*isSigned=*/false));
  if (failed(element) || failed(requireFloatAttr(node, "precision")))
    return failure();
  FailureOr<Parameters> given = getParameters(node, *element);
  if (failed(given))
    return failure();
  return node.setOutputs(
      node.create<QuantizeOp>(node.getInput(0), given->scale, given->zeroPoint, given->axis));
}

static LogicalResult importDequantizeLinear(Node &node) {
  FailureOr<Parameters> given = getParameters(node, getElementTypeOrSelf(node.getInput(0)));
  if (failed(given) || failed(requireFloatAttr(node, "output_dtype")))
    return failure();
  return node.setOutputs(
      node.create<DequantizeOp>(node.getInput(0), given->scale, given->zeroPoint, given->axis));
}

static LogicalResult importDynamicQuantizeLinear(Node &node) {
  Value input = node.getInput(0);
  Value range = node.create<ValueRangeOp>(input);
  auto takeEnd = [&](int64_t index) {
    return node.create<ReshapeOp>(node.create<SliceOp>(range, 0, Dim(index), Dim(1)), Dims());
  };
  Value low = takeEnd(0), high = takeEnd(1);
  Value step = node.create<DivOp>(node.create<SubOp>(high, low), node.scalarLike(range, 255));
  // A tensor of zeros gets scale 1, as in ONNX Runtime, where the formula would divide by zero.
  Value isEmpty = node.create<CompareOp>(Predicate::Equal, step, node.scalarLike(range, 0));
  Value scale = node.create<SelectOp>(isEmpty, node.scalarLike(range, 1), step);

  OpBuilder &builder = node.getBuilder();
  Value zero =
      createScalar(builder, node.getLoc(), builder.getIntegerType(8, /*isSigned=*/false), 0);
  Value zeroPoint = node.create<QuantizeOp>(node.create<NegOp>(low), scale, zero);
  return node.setOutputs({node.create<QuantizeOp>(input, scale, zeroPoint), scale, zeroPoint});
}

void onnx_import::registerQuantizationOps(OperatorTable &table) {
  table.add("DequantizeLinear", Opsets{10}, Inputs{2, 3}, importDequantizeLinear);
  table.add("DynamicQuantizeLinear", Opsets{11}, Inputs{1}, importDynamicQuantizeLinear);
  table.add("QuantizeLinear", Opsets{10}, Inputs{2, 3}, importQuantizeLinear);
}
