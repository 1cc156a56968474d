// What every rewrite needs: clones of ops, and facts about constants.

#ifndef QUANTC_INTERPRETER_REWRITING_H
#define QUANTC_INTERPRETER_REWRITING_H

#include "quantc/Interpreter/Interpreter.h"

#include <cmath>

namespace mlir::qc {

/// Clones an op of one result, which takes another type and reads `to` in place of `from`.
inline Value cloneOnto(OpBuilder &builder, Operation *op, Value from, Value to, Type resultType) {
  Operation *clone = builder.clone(*op);
  clone->replaceUsesOfWith(from, to);
  clone->getResult(0).setType(resultType);
  return clone->getResult(0);
}

/// Repeats an op that moves the elements of its first operand, on a tensor of the same shape.
inline Value cloneMovement(OpBuilder &builder, Operation *op, Value input) {
  Operation *clone = builder.clone(*op);
  clone->setOperand(0, input);
  clone->getResult(0).setType(
      getTensorType(getDims(op->getResult(0)), getElementTypeOrSelf(input)));
  return clone->getResult(0);
}

/// Repeats a pointwise op on `to`, whose shape the result takes.
inline Value clonePointwise(OpBuilder &builder, Operation *op, Value from, Value to) {
  return cloneOnto(builder, op, from, to,
                   getTensorType(getDims(to), getElementTypeOrSelf(op->getResult(0))));
}

inline bool isConstantWhere(Value value, function_ref<bool(double)> predicate) {
  std::optional<Tensor> constant = evaluateConstant(value);
  return constant && constant->allOf(predicate);
}

inline bool isZero(Value value) {
  return isConstantWhere(value, [](double element) { return element == 0; });
}

/// Whether two values are the same, or are constants with the same bits.
inline bool areIdentical(Value a, Value b) {
  if (a == b || a.getType() != b.getType())
    return a == b;
  std::optional<Tensor> first = evaluateConstant(a), second = evaluateConstant(b);
  return first && second && first->getBytes() == second->getBytes();
}

/// Whether combining two constant scales keeps a float's full precision. The first must be a
/// scalar.
inline bool combinesWell(Value scalar, Value other, function_ref<double(double, double)> combine) {
  std::optional<double> first = evaluateScalar(scalar);
  return first && isConstantWhere(other, [&](double second) {
           double exact = combine(*first, second);
           return exact == 0 || std::isnormal(static_cast<float>(exact));
         });
}

} // namespace mlir::qc

#endif
