// Arithmetic, logic and conversions.

#include "OperatorTable.h"
#include "TensorData.h"

#include <cfloat>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;

template <typename Op>
static LogicalResult importUnary(Node &node) {
  return node.setOutput(node[0].apply<Op>());
}

template <Expr (*Function)(Expr)>
static LogicalResult importFunction(Node &node) {
  return node.setOutput(Function(node[0]));
}

/// Before opset 7, an attribute may say where the axes of the second input lie in the first.
static Expr getOperand(Node &node, size_t index) {
  if (index != 1 || node.getOpset() >= 7 || !node.getFlag("broadcast") || !node.hasAttr("axis"))
    return node[index];
  int64_t rank = getRank(node[1]), spare = getRank(node[0]) - rank, axis = node.getInt("axis", 0);
  if (!node.check(axis >= 0 && axis <= spare,
                  "the second input does not fit at axis " + Twine(axis)))
    return node[1];
  return {node, replaceAxes(node, node[1], rank, rank, Dims(spare - axis, 1))};
}

/// Combines all the inputs from the left.
template <typename Op>
static Expr chain(Node &node) {
  Value result = node.getInput(0);
  for (size_t index = 1; index < node.getInputs().size(); ++index)
    result = node.combine<Op>(result, getOperand(node, index));
  return {node, result};
}

template <typename Op>
static LogicalResult importChain(Node &node) {
  return node.setOutput(chain<Op>(node));
}

static LogicalResult importMean(Node &node) {
  return node.setOutput(chain<AddOp>(node) / static_cast<double>(node.getInputs().size()));
}

template <Predicate Test, size_t Left = 0>
static LogicalResult importComparison(Node &node) {
  return node.setOutput(
      node.combine<CompareOp>(Test, getOperand(node, Left), getOperand(node, 1 - Left)));
}

static LogicalResult importIdentity(Node &node) { return node.setOutput(node[0]); }
static LogicalResult importIsNaN(Node &node) { return node.setOutput(differ(node[0], node[0])); }
static LogicalResult importNot(Node &node) { return node.setOutput(equal(node[0], 0)); }
static LogicalResult importPow(Node &node) {
  return node.setOutput(power(node[0], getOperand(node, 1)));
}
static LogicalResult importReciprocal(Node &node) { return node.setOutput(1 / node[0]); }

static LogicalResult importWhere(Node &node) {
  return node.setOutput(select(node[0], node[1], node[2]));
}

static LogicalResult importDiv(Node &node) {
  checkDivisor(node[0], node[1]);
  return importChain<DivOp>(node);
}

static LogicalResult importMod(Node &node) {
  checkDivisor(node[0], node[1]);
  return node.setOutput(modulo(node[0], node[1], /*floors=*/!node.getFlag("fmod")));
}

static LogicalResult importIsInf(Node &node) {
  auto matches = [&](StringRef flag, double infinity) {
    return equal(node[0], node.getFlag(flag, true) ? infinity : NAN);
  };
  Expr isLow = matches("detect_negative", -HUGE_VAL);
  return node.setOutput(isLow | matches("detect_positive", INFINITY));
}

static LogicalResult importDropout(Node &node) {
  node.getFloat("ratio", 0);
  node.getInt("seed", 0);
  bool isInert = !node.getInput(2) || evaluateScalar(node[2]) == 0 ||
                 (node.getInput(1) && evaluateScalar(node[1]) == 0);
  if (!isInert || (node.getOpset() < 7 && !node.getFlag("is_test")))
    return node.emitError() << "training mode is random; export the model in evaluation mode";
  Type mask = node.getOpset() < 10 ? node[0].getElement() : node.getBuilder().getI1Type();
  return node.setOutputs({node[0], broadcast(node, node.scalar(mask, 1), getDims(node[0]))});
}

/// These attributes concern only 8-bit floats.
static void ignoreFloat8Attributes(Node &node) {
  node.getInt("saturate", 1);
  node.getString("round_mode", "up");
}

static LogicalResult importCast(Node &node) {
  ignoreFloat8Attributes(node);
  Type element = importElementType(node.getLoc(), node.getInt("to", 0));
  if (!element)
    return failure();
  // The result must be a new value, or it would share the input's entry in `narrowWidths`.
  return node.setOutput(element == node[0].getElement() ? node.create<CastOp>(node[0], element)
                                                        : convert(node[0], element));
}

static LogicalResult importCastLike(Node &node) {
  ignoreFloat8Attributes(node);
  return node.setOutput(convert(node[0], node[1].getElement()));
}

static LogicalResult importClip(Node &node) {
  Expr x = node[0];
  bool isFloat = isReal(x.getElement());
  if (!node.check(isFloat || node.getOpset() >= 11, "expected floats before opset 11"))
    return failure();
  // An omitted bound is the type's largest finite number, so infinities are clipped to that.
  auto getBound = [&](StringRef name, size_t index, double sign) -> Value {
    if (node.getOpset() < 11 && node.hasAttr(name))
      return x.constant(node.getFloat(name, 0));
    if (node.getInput(index) || !isFloat)
      return node.getInput(index);
    return x.constant(sign * (x.getElement().isF64() ? DBL_MAX : FLT_MAX));
  };
  if (Value lowest = getBound("min", 1, -1))
    x = max(x, x.with(lowest));
  Value highest = getBound("max", 2, 1);
  return node.setOutput(highest ? min(x, x.with(highest)) : x);
}

static LogicalResult importBitwiseNot(Node &node) {
  if (!node.check(node[0].getElement().isInteger(), "expected integers"))
    return failure();
  return node.setOutput(-node[0] - 1);
}

/// One shift by a constant for each bit of the amount.
static LogicalResult importBitShift(Node &node) {
  bool goesLeft = node.getChoice("direction", {"RIGHT", "LEFT"}) == 1;
  Expr x = node[0], amount = node[1], result = x;
  if (!node.check(node.hasAttr("direction"), "attribute 'direction' is missing"))
    return failure();
  auto width = static_cast<int>(x.getElement().getIntOrFloatBitWidth());
  for (int distance = 1; distance < width; distance *= 2) {
    double factor = std::ldexp(1, distance);
    // Division rounds toward zero. Clearing the low bits first makes it round down, as a shift
    // does.
    Expr shifted = goesLeft ? result * factor : (result - (result & (factor - 1))) / factor;
    result = select(equal(amount & distance, 0), result, shifted);
  }
  Expr fill = goesLeft ? Expr(0) : -(x < 0).cast(x.getElement());
  return node.setOutput(select((amount >= 0) & (amount < width), result, fill));
}

void onnx_import::registerElementwiseOps(OperatorTable &table) {
  table.add("Abs", Opsets{1}, Inputs{1}, importUnary<AbsOp>);
  table.add("Add", Opsets{1}, Inputs{2}, importChain<AddOp>);
  table.add("And", Opsets{1}, Inputs{2}, importChain<AndOp>);
  table.add("BitShift", Opsets{11}, Inputs{2}, importBitShift);
  table.add("BitwiseAnd", Opsets{18}, Inputs{2}, importChain<AndOp>);
  table.add("BitwiseNot", Opsets{18}, Inputs{1}, importBitwiseNot);
  table.add("BitwiseOr", Opsets{18}, Inputs{2}, importChain<OrOp>);
  table.add("BitwiseXor", Opsets{18}, Inputs{2}, importChain<XorOp>);
  table.add("Cast", Opsets{6}, Inputs{1}, importCast);
  table.add("CastLike", Opsets{15}, Inputs{2}, importCastLike);
  table.add("Ceil", Opsets{1}, Inputs{1}, importFunction<ceiling>);
  table.add("Clip", Opsets{1}, Inputs{1, 3}, importClip);
  table.add("Cos", Opsets{7}, Inputs{1}, importUnary<CosOp>);
  table.add("Dropout", Opsets{1}, Inputs{1, 3}, importDropout, "Training mode is refused");
  table.add("Div", Opsets{1}, Inputs{2}, importDiv);
  table.add("Equal", Opsets{1}, Inputs{2}, importComparison<Predicate::Equal>);
  table.add("Erf", Opsets{9}, Inputs{1}, importUnary<ErfOp>);
  table.add("Exp", Opsets{1}, Inputs{1}, importFunction<exponential>);
  table.add("Floor", Opsets{1}, Inputs{1}, importUnary<FloorOp>);
  table.add("Greater", Opsets{1}, Inputs{2}, importComparison<Predicate::Less, 1>);
  table.add("GreaterOrEqual", Opsets{12}, Inputs{2}, importComparison<Predicate::LessOrEqual, 1>);
  table.add("Identity", Opsets{1}, Inputs{1}, importIdentity);
  table.add("IsInf", Opsets{10}, Inputs{1}, importIsInf);
  table.add("IsNaN", Opsets{9}, Inputs{1}, importIsNaN);
  table.add("Less", Opsets{1}, Inputs{2}, importComparison<Predicate::Less>);
  table.add("LessOrEqual", Opsets{12}, Inputs{2}, importComparison<Predicate::LessOrEqual>);
  table.add("Log", Opsets{1}, Inputs{1}, importUnary<LogOp>);
  table.add("Max", Opsets{1}, Inputs{1, Inputs::kAny}, importChain<MaxOp>);
  table.add("Mean", Opsets{1}, Inputs{1, Inputs::kAny}, importMean);
  table.add("Min", Opsets{1}, Inputs{1, Inputs::kAny}, importChain<MinOp>);
  table.add("Mod", Opsets{10}, Inputs{2}, importMod);
  table.add("Mul", Opsets{1}, Inputs{2}, importChain<MulOp>);
  table.add("Neg", Opsets{1}, Inputs{1}, importUnary<NegOp>);
  table.add("Not", Opsets{1}, Inputs{1}, importNot);
  table.add("Or", Opsets{1}, Inputs{2}, importChain<OrOp>);
  table.add("Pow", Opsets{1}, Inputs{2}, importPow);
  table.add("Reciprocal", Opsets{1}, Inputs{1}, importReciprocal);
  table.add("Round", Opsets{11}, Inputs{1}, importUnary<RoundOp>);
  table.add("Sign", Opsets{9}, Inputs{1}, importFunction<sign>);
  table.add("Sin", Opsets{7}, Inputs{1}, importUnary<SinOp>);
  table.add("Sqrt", Opsets{1}, Inputs{1}, importUnary<SqrtOp>);
  table.add("Sub", Opsets{1}, Inputs{2}, importChain<SubOp>);
  table.add("Sum", Opsets{1}, Inputs{1, Inputs::kAny}, importChain<AddOp>);
  table.add("Tanh", Opsets{1}, Inputs{1}, importUnary<TanhOp>);
  table.add("Where", Opsets{9}, Inputs{3}, importWhere);
  table.add("Xor", Opsets{1}, Inputs{2}, importChain<XorOp>);
}
