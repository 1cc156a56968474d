// The element types of an operator's operands and results.

#include "Call.h"

#include "mlir/Dialect/Utils/StructuredOpsUtils.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::torch_import;

Expr Call::getReal(StringRef parameter) {
  Expr x = (*this)[parameter];
  return isReal(x.getElement()) ? x : x.cast(getF32Type());
}

Expr Call::getScalar(StringRef parameter, Expr like) {
  if (like.getElement().isInteger() && get(parameter).get<Dim>())
    return like.with(sizeScalar(getSize(parameter))).cast(like.getElement());
  return like.constant(getFloat(parameter));
}

Type Call::getDType(Type fallback) {
  resultType = has("dtype") ? getElementType(getLoc().getContext(), getInt("dtype")) : fallback;
  if (!check(resultType || !has("dtype"),
             "dtype " + Twine(getInt("dtype")) +
                 " is not supported; expected bool, integers, or floats of 16 to 64 bits"))
    resultType = getF32Type();
  return resultType;
}

void Call::declareFloat32(StringRef parameter) {
  if (!has(parameter))
    return;
  resultType = getElementType(getLoc().getContext(), getInt(parameter));
  check(resultType && (resultType.isF32() || isHalf(resultType)),
        "expected float32, float16 or bfloat16 as " + parameter);
}

static bool isPythonNumber(const Cell *cell) { return cell->isNumber || cell->isLiteral; }

/// The priority in type promotion. Floats rank above integers, and integers above booleans. Within
/// each kind, tensors with axes rank above scalar tensors, and those above Python numbers.
static std::pair<int, int> getPromotionPriority(const Cell *cell) {
  Type type = cell->getType();
  return {isa<FloatType>(type) ? 2
          : type.isInteger(1)  ? 0
                               : 1,
          isPythonNumber(cell)        ? 0
          : getRank(cell->value) == 0 ? 1
                                      : 2};
}

Type Call::getCommonType(ArrayRef<const Cell *> operands) {
  const Cell *best = *llvm::max_element(operands, [](const Cell *a, const Cell *b) {
    return getPromotionPriority(a) < getPromotionPriority(b);
  });
  Type common = best->getType();
  for (const Cell *cell : operands) {
    Type other = cell->getType();
    if (getPromotionPriority(cell) != getPromotionPriority(best) || other == common)
      continue;
    if (getByteWidth(other) > getByteWidth(common))
      common = other;
    else if (getByteWidth(other) == getByteWidth(common))
      common = isHalf(other)
                   ? getF32Type()
                   : getBuilder().getIntegerType(std::min<int64_t>(16 * getByteWidth(other), 64));
  }
  // Integer tensors and a Python float give the default type.
  if (common.isF64() && isPythonNumber(best) && !llvm::all_of(operands, isPythonNumber))
    common = getF32Type();
  return resultType = common;
}

std::pair<Expr, Expr> Call::promote(StringRef lhs, StringRef rhs) {
  Type common = getCommonType({&getCell(lhs), &getCell(rhs)});
  return {getAs(lhs, common), getAs(rhs, common)};
}

/// Python's float literals, and formulas of those and of sizes, are doubles in Python but f32 here.
/// Recomputes such a value in f64, and returns null for any other.
static Value redoInDoubles(Call &call, Value value, int depth = 0) {
  constexpr int kMaxDepth = 8;
  Type f64 = call.getBuilder().getF64Type();
  if (auto literal = call.program.doubles.find(value); literal != call.program.doubles.end())
    return call.scalar(f64, literal->second);
  Operation *op = value.getDefiningOp();
  if (!op || getRank(value) != 0 || depth == kMaxDepth)
    return {};
  if (isa<ConstantOp>(op))
    return call.cast(value, f64);
  if (isa<CastOp>(op) && call.getBuilder().sizes.evaluate(op->getOperand(0)))
    return call.cast(op->getOperand(0), f64);
  if (!isa<AddOp, SubOp, MulOp, DivOp, NegOp, SqrtOp, ExpOp, LogOp, MinOp, MaxOp>(op))
    return {};
  SmallVector<Value> operands;
  for (Value operand : op->getOperands())
    if (!operands.emplace_back(redoInDoubles(call, operand, depth + 1)))
      return {};
  return clone(call.getBuilder(), op, operands.front().getType(), operands)->getResult(0);
}

Expr Call::getAs(const Cell &operand, Type type) {
  Expr x(*this, operand.value);
  if (type.isF64() && x.getElement().isF32())
    if (Value exact = redoInDoubles(*this, x))
      return x.with(exact);
  return x.cast(isHalf(type) ? getF32Type() : type);
}

Expr Call::convertTo(StringRef parameter, Type type) {
  const Cell &cell = getCell(parameter);
  // Both f16 and bf16 hold every byte, so weights that are cast from bytes stay recognizable.
  if (cell.getType() == type || isReal(type) || (isHalf(type) && getByteWidth(cell.getType()) == 1))
    return getAs(cell, type);
  return compose::convert((*this)[parameter], type);
}

void Call::markHalves(const Object &result) const {
  Type type = resultType;
  for (auto [parameter, argument] : llvm::zip(matched->parameters, values)) {
    if (!llvm::is_contained({"Tensor", "Operand", "Shaped"}, parameter.type))
      continue;
    for (const Object &each : parameter.isList ? argument.getItems() : ArrayRef(argument)) {
      const Cell *operand = each.getShared<Cell>();
      if (!type && operand && isa<FloatType>(operand->getType()))
        type = operand->getType();
    }
  }
  if (!type || !isHalf(type))
    return;
  for (const Object &each : result.getShared<List>() ? result.getItems() : ArrayRef(result))
    if (Cell *cell = each.getShared<Cell>();
        cell && !cell->isNumber && getElementTypeOrSelf(cell->value).isF32())
      cell->half = type;
}
