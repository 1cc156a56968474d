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
    node.getModel().builder.sizes.assumeSize(size);
  auto clampAxis = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  int64_t start = clampAxis(node.getInt("start", 0)), end = clampAxis(node.getInt("end", rank));
  return node.setOutput(node.sizeList(ArrayRef(dims).slice(start, std::max(end, start) - start)));
}

static LogicalResult importSize(Node &node) {
  return node.setOutput(node.sizeScalar(product(getDims(node.getInput(0)))));
}

/// The number of steps as a tensor. Negative for a step of zero, which is an error.
static Expr computeSteps(Node &node) {
  Expr start = node[0], limit = node[1], delta = node[2];
  if (isReal(delta.getElement())) {
    // ONNX Runtime subtracts in the operands' type, and divides in float64.
    Type f64 = node.getBuilder().getF64Type();
    Expr steps = compose::ceiling((limit - start).cast(f64) / delta.cast(f64));
    return select(abs(steps) < HUGE_VAL, max(steps, 0), -1);
  }
  // The distance between two signed integers always fits an unsigned one.
  Type i64 = node.getI64Type(), u64 = node.getBuilder().getIntegerType(64, /*isSigned=*/false);
  Expr rises = delta > 0, low = select(rises, start, limit), high = select(rises, limit, start);
  Expr distance = (high.cast(i64) - low.cast(i64)).cast(u64);
  Expr steps = ((distance - 1) / abs(delta.cast(i64)).cast(u64) + 1).cast(i64);
  return select(equal(delta, 0), -1, select(low < high, steps, 0));
}

static LogicalResult setSteps(Node &node, const Dim &count) {
  Expr steps = Expr(node, node.iota(count)).cast(node[0].getElement());
  Expr delta(node, node.reshape(node[2], {}));
  return node.setOutput(steps.with(node.reshape(node[0], {})) + steps * delta);
}

/// The number of steps as a formula of sizes, which later nodes can compare with others.
static std::optional<Dim> findStepsFormula(Node &node) {
  SizeEvaluator &sizes = node.getBuilder().sizes;
  if (isReal(node[0].getElement())) {
    std::optional<double> delta = evaluateScalar(node[2]);
    return delta ? sizes.countSteps(node[1] - node[0], *delta) : std::nullopt;
  }
  std::optional<Dims> deltas = sizes.evaluate(node[2]);
  int64_t delta = deltas ? product(*deltas).getConstant().value_or(0) : 0;
  // With a step above 1, a formula of integers from data could overflow where the result does not.
  auto read = [&](Value bound) {
    return delta == 1 || delta == -1 ? node.readSizes(bound) : sizes.evaluate(bound);
  };
  std::optional<Dims> start = read(node[0]), limit = read(node[1]);
  if (!start || !limit || delta == 0 || !llvm::isInt<32>(delta))
    return std::nullopt;
  return Dim::countSteps(start->front(), limit->front(), delta);
}

static LogicalResult importRange(Node &node) {
  node.getInt("stash_type", 1); // Concerns only 16-bit floats.
  auto isSingle = [](Value input) { return product(getDims(input)) == 1; };
  if (!node.check(llvm::all_of(node.getInputs(), isSingle),
                  "expected one start, one limit and one delta"))
    return failure();
  if (llvm::all_of(node.getInputs(), [](Value input) { return evaluateScalar(input); })) {
    double steps = evaluateScalar(computeSteps(node)).value_or(-1);
    if (!node.check(steps >= 0 && steps <= kMaxElements,
                    "expected a nonzero delta, and a finite range of at most " +
                        Twine(kMaxElements) + " steps"))
      return failure();
    return setSteps(node, std::llround(steps));
  }
  std::optional<Dim> count = findStepsFormula(node);
  return setSteps(node, count ? *count : node.bindSize(computeSteps(node), "steps"));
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
