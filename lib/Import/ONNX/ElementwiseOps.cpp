#include "OperatorTable.h"
#include "quantc/Interpreter/Interpreter.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::onnx_import;

template <typename Op>
static LogicalResult importUnary(Node &node) {
  return node.setOutputs(node.create<Op>(node.getInput(0)));
}

/// Combines two or more inputs from the left.
template <typename Op>
static LogicalResult importChain(Node &node) {
  Value result = node.getInput(0);
  for (Value operand : node.getInputs().drop_front())
    result = node.combine<Op>(result, operand);
  return node.setOutputs(result);
}

template <Predicate Test, size_t Left = 0>
static LogicalResult importComparison(Node &node) {
  return node.setOutputs(
      node.combine<CompareOp>(Test, node.getInput(Left), node.getInput(1 - Left)));
}

static LogicalResult importIdentity(Node &node) { return node.setOutputs(node.getInput(0)); }

static LogicalResult importIsNaN(Node &node) {
  Value x = node.getInput(0);
  return node.setOutputs(node.create<CompareOp>(Predicate::NotEqual, x, x));
}

static LogicalResult importNot(Node &node) {
  Value x = node.getInput(0);
  return node.setOutputs(node.create<CompareOp>(Predicate::Equal, x, node.scalarLike(x, 0)));
}

static LogicalResult importWhere(Node &node) {
  return node.setOutputs(
      node.combine<SelectOp>(node.getInput(0), node.getInput(1), node.getInput(2)));
}

/// These attributes concern only 8-bit floats.
static void ignoreFloat8Attributes(Node &node) {
  node.getInt("saturate", 1);
  node.getString("round_mode", "up");
}

static LogicalResult importCast(Node &node) {
  ignoreFloat8Attributes(node);
  FailureOr<Type> element = node.getElementType(node.getInt("to", 0));
  if (failed(element))
    return failure();
  return node.setOutputs(node.create<CastOp>(node.getInput(0), *element));
}

static LogicalResult importCastLike(Node &node) {
  ignoreFloat8Attributes(node);
  return node.setOutputs(
      node.create<CastOp>(node.getInput(0), getElementTypeOrSelf(node.getInput(1))));
}

static LogicalResult importRelu(Node &node) {
  Value x = node.getInput(0);
  return node.setOutputs(node.create<MaxOp>(x, node.scalarLike(x, 0)));
}

static LogicalResult importClip(Node &node) {
  Value result = node.getInput(0);
  if (Value low = node.getInput(1))
    result = node.combine<MaxOp>(result, low);
  if (Value high = node.getInput(2))
    result = node.combine<MinOp>(result, high);
  return node.setOutputs(result);
}

static LogicalResult importReciprocal(Node &node) {
  Value x = node.getInput(0);
  return node.setOutputs(node.create<DivOp>(node.scalarLike(x, 1), x));
}

static LogicalResult importSigmoid(Node &node) {
  Value one = node.scalarLike(node.getInput(0), 1);
  Value decay = node.create<ExpOp>(node.create<NegOp>(node.getInput(0)));
  return node.setOutputs(node.create<DivOp>(one, node.create<AddOp>(one, decay)));
}

static LogicalResult importPow(Node &node) {
  Value x = node.getInput(0), result;
  std::optional<double> exponent = evaluateScalar(node.getInput(1));
  if (exponent == 0.5)
    result = node.create<SqrtOp>(x);
  else if (exponent == 1)
    result = x;
  else if (exponent == 2)
    result = node.create<MulOp>(x, x);
  else if (exponent == 3)
    result = node.create<MulOp>(node.create<MulOp>(x, x), x);
  else
    return node.emitError() << "only the constant exponents 0.5, 1, 2 and 3 are supported";
  return node.setOutputs(
      node.create<ReshapeOp>(result, broadcastDims(getDims(x), getDims(node.getInput(1)))));
}

static LogicalResult importGelu(Node &node) {
  Value x = node.getInput(0);
  std::string approximation = node.getString("approximate", "none");
  if (approximation == "none")
    return node.setOutputs(node.create<GeluOp>(x));
  if (approximation != "tanh")
    return node.emitError() << "approximation '" << approximation << "' is not 'none' or 'tanh'";
  auto times = [&](Value value, double factor) {
    return node.create<MulOp>(value, node.scalarLike(x, factor));
  };
  Value cube = node.create<MulOp>(node.create<MulOp>(x, x), x);
  Value inner =
      times(node.create<AddOp>(x, times(cube, 0.044715)), std::sqrt(2 / llvm::numbers::pi));
  Value gate = node.create<AddOp>(node.create<TanhOp>(inner), node.scalarLike(x, 1));
  return node.setOutputs(node.create<MulOp>(times(x, 0.5), gate));
}

void onnx_import::registerElementwiseOps(OperatorTable &table) {
  table.add("Abs", Opsets{6}, Inputs{1}, importUnary<AbsOp>);
  table.add("Add", Opsets{7}, Inputs{2}, importChain<AddOp>);
  table.add("And", Opsets{7}, Inputs{2}, importChain<AndOp>);
  table.add("Cast", Opsets{6}, Inputs{1}, importCast);
  table.add("CastLike", Opsets{15}, Inputs{2}, importCastLike);
  table.add("Clip", Opsets{11}, Inputs{1, 3}, importClip);
  table.add("Div", Opsets{7}, Inputs{2}, importChain<DivOp>);
  table.add("Equal", Opsets{7}, Inputs{2}, importComparison<Predicate::Equal>);
  table.add("Erf", Opsets{9}, Inputs{1}, importUnary<ErfOp>);
  table.add("Exp", Opsets{6}, Inputs{1}, importUnary<ExpOp>);
  table.add("Gelu", Opsets{20}, Inputs{1}, importGelu);
  table.add("Greater", Opsets{7}, Inputs{2}, importComparison<Predicate::Less, 1>);
  table.add("GreaterOrEqual", Opsets{12}, Inputs{2}, importComparison<Predicate::LessOrEqual, 1>);
  table.add("Identity", Opsets{1}, Inputs{1}, importIdentity);
  table.add("IsNaN", Opsets{9}, Inputs{1}, importIsNaN);
  table.add("Less", Opsets{7}, Inputs{2}, importComparison<Predicate::Less>);
  table.add("LessOrEqual", Opsets{12}, Inputs{2}, importComparison<Predicate::LessOrEqual>);
  table.add("Max", Opsets{6}, Inputs{1, Inputs::kAny}, importChain<MaxOp>);
  table.add("Min", Opsets{6}, Inputs{1, Inputs::kAny}, importChain<MinOp>);
  table.add("Mul", Opsets{7}, Inputs{2}, importChain<MulOp>);
  table.add("Neg", Opsets{6}, Inputs{1}, importUnary<NegOp>);
  table.add("Not", Opsets{1}, Inputs{1}, importNot);
  table.add("Or", Opsets{7}, Inputs{2}, importChain<OrOp>);
  table.add("Pow", Opsets{7}, Inputs{2}, importPow);
  table.add("Reciprocal", Opsets{6}, Inputs{1}, importReciprocal);
  table.add("Relu", Opsets{6}, Inputs{1}, importRelu);
  table.add("Round", Opsets{11}, Inputs{1}, importUnary<RoundOp>);
  table.add("Sigmoid", Opsets{6}, Inputs{1}, importSigmoid);
  table.add("Sqrt", Opsets{6}, Inputs{1}, importUnary<SqrtOp>);
  table.add("Sub", Opsets{7}, Inputs{2}, importChain<SubOp>);
  table.add("Tanh", Opsets{6}, Inputs{1}, importUnary<TanhOp>);
  table.add("Where", Opsets{9}, Inputs{3}, importWhere);
  table.add("Xor", Opsets{7}, Inputs{2}, importChain<XorOp>);
}
