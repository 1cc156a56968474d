// Arithmetic, logic and conversions.

#include "Call.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::torch_import;

/// qc has no arithmetic on booleans.
static std::pair<Expr, Expr> getNumbers(Call &call) {
  auto [a, b] = call.promote("self", "other");
  call.check(!a.getElement().isInteger(1), "expected numbers, got booleans");
  return {a, b};
}

static Expr scaleByAlpha(Call &call, Expr x) {
  return call.getFloat("alpha") == 1 ? x : x * call.getFloat("alpha");
}

static Object add(Call &call) {
  auto [a, b] = call.promote("self", "other");
  return a.getElement().isInteger(1) ? a | b : a + scaleByAlpha(call, b);
}

static Object multiply(Call &call) {
  auto [a, b] = call.promote("self", "other");
  return a.getElement().isInteger(1) ? a & b : a * b;
}

static Object subtract(Call &call) {
  auto [a, b] = getNumbers(call);
  return call.name == "aten::rsub" ? b - scaleByAlpha(call, a) : a - scaleByAlpha(call, b);
}

static Object floorDivide(Call &call) {
  auto [a, b] = getNumbers(call);
  if (a.getElement().isF32())
    return ((a - modulo(a, b, /*floors=*/true)) / b).apply<RoundOp>();
  // On sizes, this form stays one that can be followed symbolically.
  std::optional<Dims> lhs = call.program.draft.sizes.evaluate(a),
                      rhs = call.program.draft.sizes.evaluate(b);
  if (lhs && rhs && getRank(a) + getRank(b) == 0)
    return call.cast(call.sizeScalar(floorQuotient(lhs->front(), rhs->front())), a.getElement());
  return (a - modulo(a, b, /*floors=*/true)) / b;
}

static Object divide(Call &call) {
  if (!call.has("rounding_mode")) {
    Expr dividend = call.getReal("self");
    return dividend / call.getReal("other");
  }
  if (call.getString("rounding_mode") == "floor")
    return floorDivide(call);
  auto [a, b] = getNumbers(call);
  return a.getElement().isF32() ? truncate(a / b) : a / b;
}

static Object takeRemainder(Call &call) {
  auto [a, b] = getNumbers(call);
  return modulo(a, b, /*floors=*/call.name != "aten::fmod");
}

static Object raise(Call &call) {
  auto [a, b] = getNumbers(call);
  return power(a, b);
}

template <typename Op>
static Object combine(Call &call) {
  auto [a, b] = call.promote("self", "other");
  return call.combine<Op>(a, b);
}

template <typename Op>
static Object combineTruths(Call &call) {
  Expr lhs = call["self"].cast(call.getBuilder().getI1Type());
  return call.combine<Op>(lhs, call["other"].cast(lhs.getElement()));
}

template <Predicate Test, bool Swaps = false>
static Object compare(Call &call) {
  auto [a, b] = call.promote("self", "other");
  return call.combine<CompareOp>(Test, Swaps ? b : a, Swaps ? a : b);
}

template <typename Op>
static Object applyOp(Call &call) {
  return call["self"].apply<Op>();
}

template <typename Op>
static Object applyToReal(Call &call) {
  return call.getReal("self").apply<Op>();
}

/// Integers are whole already. Python rounds a number to an integer, and PyTorch to a float.
template <Expr (*Function)(Expr)>
static Object roundBy(Call &call) {
  if (!call["self"].getElement().isF32())
    return call["self"];
  Expr whole = Function(call["self"]);
  return call.getCell("self").isNumber ? whole.cast(call.getI64Type()) : whole;
}

static Expr roundDown(Expr x) { return floor(x); }
static Expr roundToEven(Expr x) { return x.apply<RoundOp>(); }
static Object takeSign(Call &call) { return sign(call["self"]); }
static Object square(Call &call) { return call["self"] * call["self"]; }
static Object reciprocal(Call &call) { return 1 / call.getReal("self"); }
static Object reciprocalRoot(Call &call) { return 1 / sqrt(call.getReal("self")); }

static Object takeLogOfOnePlus(Call &call) {
  Expr x = call.getReal("self");
  // Here the 1 is lost anyway, and the accurate form could overflow.
  return select(x > 0x1p24, log(x), logOfOnePlus(x));
}

static Object takeExpMinusOne(Call &call) {
  Expr x = call.getReal("self"), below = elu(-abs(x), 1);
  return select(x < 0, below, -below * exp(x));
}

static Object isNan(Call &call) { return differ(call["self"], call["self"]); }
static Object isInfinite(Call &call) { return equal(abs(call.getReal("self")), INFINITY); }
static Object logicalNot(Call &call) { return equal(call["self"], 0); }

static Object bitwiseNot(Call &call) {
  Expr x = call["self"];
  return x.getElement().isInteger(1) ? equal(x, 0) : -x - 1;
}

static Object clamp(Call &call) {
  SmallVector<const Cell *> operands;
  for (const Object &argument : call.getArguments())
    if (!argument.isNone())
      operands.push_back(argument.getShared<Cell>());
  Type common = call.getCommonType(operands);
  Expr result = call["self"].cast(common);
  if (call.has("min"))
    result = max(result, call["min"].cast(common));
  return call.has("max") ? min(result, call["max"].cast(common)) : result;
}

static Object where(Call &call) {
  auto [a, b] = call.promote("self", "other");
  return select(call["condition"].cast(call.getBuilder().getI1Type()), a, b);
}

static Object maskedFill(Call &call) {
  Expr x = call["self"], fill = call["value"].cast(x.getElement());
  return select(call["mask"].cast(call.getBuilder().getI1Type()), fill, x);
}

static Object convert(Call &call) {
  return call["self"].cast(call.getDType(call["self"].getElement()));
}

static Object convertLike(Call &call) { return call["self"].cast(call["other"].getElement()); }

static Object copyFrom(Call &call) {
  return broadcast(call, call["other"].cast(call["self"].getElement()), getDims(call["self"]));
}

void torch_import::registerArithmeticOps(OperatorTable &table) {
  StringRef unary = "Operand self", binary = "Operand self, Operand other";
  StringRef scaled = "Operand self, Operand other, float alpha=1";
  table.add("add", scaled, add);
  table.add("sub subtract rsub", scaled, subtract);
  table.add("mul multiply", binary, multiply);
  table.add("div divide truediv true_divide",
            "Operand self, Operand other, str? rounding_mode=None", divide);
  table.add("floor_divide floordiv", binary, floorDivide);
  table.add("remainder mod fmod", binary, takeRemainder);
  table.add("pow", binary, raise);
  table.add("minimum min", "Tensor self, Tensor other", combine<MinOp>);
  table.add("maximum max", "Tensor self, Tensor other", combine<MaxOp>);
  table.add("__and__ and_ bitwise_and", binary, combine<AndOp>);
  table.add("__or__ or_ bitwise_or", binary, combine<OrOp>);
  table.add("__xor__ xor bitwise_xor", binary, combine<XorOp>);
  table.add("logical_and", binary, combineTruths<AndOp>);
  table.add("logical_or", binary, combineTruths<OrOp>);
  table.add("eq", binary, compare<Predicate::Equal>);
  table.add("ne not_equal", binary, compare<Predicate::NotEqual>);
  table.add("lt less", binary, compare<Predicate::Less>);
  table.add("le less_equal", binary, compare<Predicate::LessOrEqual>);
  table.add("gt greater", binary, compare<Predicate::Less, /*Swaps=*/true>);
  table.add("ge greater_equal", binary, compare<Predicate::LessOrEqual, /*Swaps=*/true>);

  table.add("neg negative", unary, applyOp<NegOp>);
  table.add("abs absolute", unary, applyOp<AbsOp>);
  table.add("sqrt _sym_sqrt sym_sqrt", unary, applyToReal<SqrtOp>);
  table.add("exp", unary, applyToReal<ExpOp>);
  table.add("log", unary, applyToReal<LogOp>);
  table.add("log1p", unary, takeLogOfOnePlus);
  table.add("expm1", unary, takeExpMinusOne);
  table.add("sin", unary, applyToReal<SinOp>);
  table.add("cos", unary, applyToReal<CosOp>);
  table.add("erf", unary, applyToReal<ErfOp>);
  table.add("floor", unary, roundBy<roundDown>);
  table.add("ceil", unary, roundBy<ceiling>);
  table.add("trunc", unary, roundBy<truncate>);
  table.add("round", unary, roundBy<roundToEven>);
  table.add("sign", unary, takeSign);
  table.add("square", unary, square);
  table.add("reciprocal", unary, reciprocal);
  table.add("rsqrt", unary, reciprocalRoot);
  table.add("isnan", unary, isNan);
  table.add("isinf", unary, isInfinite);
  table.add("logical_not", unary, logicalNot);
  table.add("bitwise_not", unary, bitwiseNot);

  table.add("clamp clip clamp_min quantized::clamp",
            "Tensor self, Operand? min=None, Operand? max=None", clamp, Kinship::Rounded);
  table.add("clamp_max", "Tensor self, Operand max, Operand? min=None", clamp, Kinship::Rounded);
  table.add("where", "Tensor condition, Operand self, Operand other", where);
  table.add("masked_fill", "Tensor self, Tensor mask, Operand value", maskedFill, Kinship::Rounded);
  table.add("_to_copy", "Tensor self, int? dtype=None, ...", convert, Kinship::Grid);
  table.add("to", "Tensor self, int? dtype=None, ...", convert, Kinship::Alias);
  table.add("to", "Tensor self, str device, int? dtype=None, ...", convert, Kinship::Alias);
  table.add("to type_as", "Tensor self, Shaped other, ...", convertLike, Kinship::Alias);
  table.add("copy fill", "Shaped self, Operand other, ...", copyFrom);
}
