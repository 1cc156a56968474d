// Arithmetic, logic and conversions.

#include "Call.h"

#include "quantc/Interpreter/Rewriting.h"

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
  return call.getFloat("alpha") == 1 ? x : x * call.getScalar("alpha", x);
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

static Expr floorDivideFloats(Expr a, Expr b) {
  Expr quotient = ((a - modulo(a, b, /*floors=*/true)) / b).apply<RoundOp>();
  // A division by zero has no remainder.
  return isConstantWhere(b, [](double x) { return x != 0; }) ? quotient
                                                             : select(equal(b, 0), a / b, quotient);
}

static Object floorDivide(Call &call) {
  auto [a, b] = getNumbers(call);
  if (isReal(a.getElement()))
    return floorDivideFloats(a, b);
  checkDivisor(a, b);
  // For sizes, this uses a form that SizeEvaluator can follow.
  std::optional<Dims> lhs = call.program.builder.sizes.evaluate(a),
                      rhs = call.program.builder.sizes.evaluate(b);
  if (lhs && rhs && getRank(a) + getRank(b) == 0)
    return call.cast(call.sizeScalar(floorQuotient(lhs->front(), rhs->front())), a.getElement());
  Expr quotient = a / b;
  if (a.getElement().isUnsignedInteger())
    return quotient;
  Expr rest = a - quotient * b;
  return select(differ(rest, 0) & ((rest < 0) ^ (b < 0)), quotient - 1, quotient);
}

static Object divide(Call &call) {
  if (!call.has("rounding_mode")) {
    Type common = call.getCommonType({&call.getCell("self"), &call.getCell("other")});
    common = isa<FloatType>(common) ? common : call.getF32Type();
    Expr dividend = call.getAs("self", common);
    return dividend / call.getAs("other", common);
  }
  if (call.getString("rounding_mode") == "floor")
    return floorDivide(call);
  auto [a, b] = getNumbers(call);
  checkDivisor(a, b);
  return isReal(a.getElement()) ? truncate(a / b) : a / b;
}

static Object takeRemainder(Call &call) {
  auto [a, b] = getNumbers(call);
  checkDivisor(a, b);
  return modulo(a, b, /*floors=*/call.name != "aten::fmod");
}

static Object raise(Call &call) {
  auto [a, b] = getNumbers(call);
  // PyTorch takes a plain root here, which differs from a power at -0 and at minus infinity.
  std::optional<Tensor> exponent = getRank(b) == 0 ? call.program.peek(b) : std::nullopt;
  if (exponent && std::abs(exponent->getNumber(0)) == 0.5)
    return exponent->getNumber(0) > 0 ? sqrt(a) : 1 / sqrt(a);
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
  if (!isReal(call["self"].getElement()))
    return call["self"];
  Expr whole = Function(call["self"]);
  return call.getCell("self").isNumber ? whole.cast(call.getI64Type()) : whole;
}

static Expr roundDown(Expr x) { return floor(x); }
static Expr roundToEven(Expr x) { return x.apply<RoundOp>(); }
/// The sign of NaN is 0.
static Object takeSign(Call &call) {
  Expr x = call["self"];
  return isReal(x.getElement()) ? select(equal(x, x), sign(x), 0) : sign(x);
}

static Object square(Call &call) { return call["self"] * call["self"]; }
static Object takeExponential(Call &call) { return exponential(call.getReal("self")); }
static Object reciprocal(Call &call) { return 1 / call.getReal("self"); }
static Object reciprocalRoot(Call &call) { return 1 / sqrt(call.getReal("self")); }

static Object takeLogOfOnePlus(Call &call) {
  Expr x = call.getReal("self");
  // For a large `x` the 1 is rounded away anyway, and the accurate form could overflow.
  return select(x > (x.getElement().isF64() ? 0x1p53 : 0x1p24), log(x), logOfOnePlus(x));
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

/// A Python integer beyond the range of a tensor's type does not wrap here.
static Expr getBound(Call &call, StringRef parameter, Type type) {
  Expr bound = call[parameter];
  if (!type.isInteger() || type.isInteger(64) || !bound.getElement().isInteger(64))
    return call.getAs(parameter, type);
  auto [lowest, highest] = std::pair<double, double>(getIntegerRange(type));
  return min(max(bound, lowest), highest).cast(type);
}

static Object clamp(Call &call) {
  SmallVector<const Cell *> operands;
  for (const Object &argument : call.getArguments())
    if (!argument.isNone())
      operands.push_back(argument.getShared<Cell>());
  Type common = call.getCommonType(operands);
  Expr result = call.getAs("self", common);
  if (call.has("min"))
    result = max(result, getBound(call, "min", common));
  return call.has("max") ? min(result, getBound(call, "max", common)) : result;
}

static Object where(Call &call) {
  auto [a, b] = call.promote("self", "other");
  return select(call["condition"].cast(call.getBuilder().getI1Type()), a, b);
}

static Object maskedFill(Call &call) {
  Expr x = call["self"], fill = call.getAs("value", x.getElement());
  return select(call["mask"].cast(call.getBuilder().getI1Type()), fill, x);
}

static Object convert(Call &call) {
  return call.convertTo("self", call.getDType(call.getCell("self").getType()));
}

static Object convertLike(Call &call) {
  call.resultType = call.getCell("other").getType();
  return call.convertTo("self", call.resultType);
}

static Object copyFrom(Call &call) {
  return broadcast(call, call.convertTo("other", call.getCell("self").getType()),
                   getDims(call["self"]));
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
  table.add("exp", unary, takeExponential);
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
            "Tensor self, Operand? min=None, Operand? max=None", clamp, Sharing::Requantized);
  table.add("clamp_max", "Tensor self, Operand max, Operand? min=None", clamp,
            Sharing::Requantized);
  table.add("where", "Tensor condition, Operand self, Operand other", where);
  table.add("masked_fill", "Tensor self, Tensor mask, Operand value", maskedFill,
            Sharing::Requantized);
  table.add("_to_copy", "Tensor self, int? dtype=None, ...", convert, Sharing::QParams);
  table.add("to", "Tensor self, int? dtype=None, ...", convert, Sharing::Alias);
  table.add("to", "Tensor self, str device, int? dtype=None, ...", convert, Sharing::Alias);
  table.add("to type_as", "Tensor self, Shaped other, ...", convertLike, Sharing::Alias);
  table.add("copy fill", "Shaped self, Operand other, ...", copyFrom);
}
