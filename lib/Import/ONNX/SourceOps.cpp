// Operators that make a tensor from attributes or sizes.

#include "OperatorTable.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::onnx_import;

template <typename T>
static ElementsAttr makeList(Type element, ArrayRef<T> values) {
  return DenseElementsAttr::get(
      RankedTensorType::get({static_cast<int64_t>(values.size())}, element), values);
}

static LogicalResult importConstantNode(Node &node) {
  Type i64 = node.getBuilder().getI64Type(), f32 = node.getBuilder().getF32Type();
  if (Value tensor = node.getTensor("value"))
    return node.setOutput(tensor);
  ElementsAttr value;
  if (node.hasAttr("value_int"))
    value = DenseElementsAttr::get(RankedTensorType::get({}, i64), node.getInt("value_int", 0));
  if (node.hasAttr("value_float"))
    value = DenseElementsAttr::get(RankedTensorType::get({}, f32), node.getFloat("value_float", 0));
  if (node.hasAttr("value_ints"))
    value = makeList<int64_t>(i64, node.getInts("value_ints"));
  if (node.hasAttr("value_floats"))
    value = makeList<float>(f32, node.getFloats("value_floats"));
  if (!value)
    return node.emitError() << "expected a dense tensor or numbers as the value";
  return node.setOutput(node.create<ConstantOp>(value));
}

static LogicalResult importConstantOfShape(Node &node) {
  FailureOr<Dims> shape = node.getSizes(0);
  if (failed(shape))
    return failure();
  Value given = node.getTensor("value");
  Value fill = given ? node.reshape(given, {}) : node.scalar(node.getF32Type(), 0);
  return node.setOutput(compose::broadcast(node, fill, *shape));
}

static LogicalResult importShape(Node &node) {
  Dims dims = getDims(node.getInput(0));
  int64_t rank = getRank(node.getInput(0));
  for (const Dim &size : dims)
    node.getModel().draft.sizes.assumeSize(size);
  auto clampAxis = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  int64_t start = clampAxis(node.getInt("start", 0)), end = clampAxis(node.getInt("end", rank));
  return node.setOutput(node.sizeList(ArrayRef(dims).slice(start, std::max(end, start) - start)));
}

static LogicalResult importSize(Node &node) {
  return node.setOutput(node.sizeScalar(product(getDims(node.getInput(0)))));
}

/// For a number of steps that only the run can tell.
static Dim countLateSteps(Node &node) {
  Expr span = node[1] - node[0], delta = node[2];
  Expr steps = span.getElement().isF32() ? compose::ceiling(span / delta)
                                         : (span + delta - compose::sign(delta)) / delta;
  // A step of zero fails the run.
  return node.bindSize(select(equal(delta, 0), -1, max(steps, 0)), "steps");
}

static LogicalResult setSteps(Node &node, const Dim &count) {
  Expr steps = Expr(node, node.iota(count)).cast(node[0].getElement());
  Expr delta(node, node.reshape(node[2], {}));
  return node.setOutput(steps.with(node.reshape(node[0], {})) + steps * delta);
}

static LogicalResult importFloatRange(Node &node) {
  std::optional<double> start = evaluateScalar(node[0]), limit = evaluateScalar(node[1]),
                        delta = evaluateScalar(node[2]);
  std::optional<Dim> count;
  if (start && limit && delta) {
    double steps = std::ceil((*limit - *start) / *delta);
    if (!node.check(std::abs(steps) <= kMaxElements, "expected a finite range"))
      return failure();
    count = std::max<int64_t>(std::llround(steps), 0);
  } else if (delta) {
    count = node.getDraft().sizes.countSteps(node[1] - node[0], *delta);
  }
  return setSteps(node, count ? *count : countLateSteps(node));
}

static LogicalResult importRange(Node &node) {
  node.getInt("stash_type", 1); // Concerns only 16-bit floats.
  if (node[0].getElement().isF32())
    return importFloatRange(node);
  if (std::optional<Dims> step = node.getDraft().sizes.evaluate(node[2]);
      !step || !product(*step).getConstant())
    return setSteps(node, countLateSteps(node));
  FailureOr<Dims> start = node.getSizes(0), limit = node.getSizes(1);
  FailureOr<SmallVector<int64_t>> delta = node.getConstantInts(2);
  if (failed(start) || failed(limit) || failed(delta))
    return failure();
  if (start->size() != 1 || limit->size() != 1 || delta->size() != 1 || delta->front() == 0)
    return node.emitError() << "expected one start, one limit and one nonzero delta";
  Dim count = Dim::countSteps(start->front(), limit->front(), delta->front());
  Value offsets = node.create<MulOp>(node.iota(count), node.sizeScalar(delta->front()));
  Value values = node.create<AddOp>(offsets, node.sizeScalar(start->front()));
  return node.setOutput(node.create<CastOp>(values, getElementTypeOrSelf(node.getInput(0))));
}

static LogicalResult importEyeLike(Node &node) {
  FailureOr<Type> element =
      node.hasAttr("dtype") ? node.getElementType(node.getInt("dtype", 0)) : node[0].getElement();
  if (failed(element) || !node.checkRank(node[0], 2, 2, "an input"))
    return failure();
  Dims dims = getDims(node[0]);
  Expr offsets = compose::keyOffsets(node, dims[0], dims[1]);
  return node.setOutput(
      equal(offsets, {node, node.sizeScalar(node.getInt("k", 0))}).cast(*element));
}

void onnx_import::registerSourceOps(OperatorTable &table) {
  table.add("Constant", Opsets{1}, Inputs{0}, importConstantNode, "A sparse value is refused");
  table.add("ConstantOfShape", Opsets{9}, Inputs{1}, importConstantOfShape);
  table.add("EyeLike", Opsets{9}, Inputs{1}, importEyeLike);
  table.add("Range", Opsets{11}, Inputs{3}, importRange);
  table.add("Shape", Opsets{1}, Inputs{1}, importShape);
  table.add("Size", Opsets{1}, Inputs{1}, importSize);
}
