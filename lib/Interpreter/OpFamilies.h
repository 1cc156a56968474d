// The interpreter's entry point for each family of ops. Each fills a result that starts as zeros.

#ifndef QUANTC_LIB_INTERPRETER_OPFAMILIES_H
#define QUANTC_LIB_INTERPRETER_OPFAMILIES_H

#include "quantc/Interpreter/Functions.h"
#include "quantc/Interpreter/Interpreter.h"

#include <cmath>

namespace mlir::qc::interpreter {

struct ScalarArithmetic {
  using Float = float;
  static float constant(float value) { return value; }
  static float add(float a, float b) { return a + b; }
  static float sub(float a, float b) { return a - b; }
  static float mul(float a, float b) { return a * b; }
  static float div(float a, float b) { return a / b; }
  static float fma(float a, float b, float c) { return std::fma(a, b, c); }
  static float abs(float a) { return std::fabs(a); }
  static float copySign(float a, float sign) { return std::copysign(a, sign); }
  static float ifLess(float a, float b, float then, float otherwise) {
    return a < b ? then : otherwise;
  }
  static float nearestExponent(float x) {
    return static_cast<float>(static_cast<int32_t>(llvm::bit_cast<uint32_t>(x) - kRootHalfBits) >>
                              23);
  }
  static float addToExponent(float x, float shifted) {
    return llvm::bit_cast<float>(llvm::bit_cast<uint32_t>(x) +
                                 (llvm::bit_cast<uint32_t>(shifted) << 23));
  }
};

inline Functions<ScalarArithmetic> getFunctions() { return Functions(ScalarArithmetic()); }

/// A tensor seen as `[outer, size, inner]` around one axis.
struct AxisSplit {
  AxisSplit(ArrayRef<int64_t> shape, int64_t axis)
      : outer(ShapedType::getNumElements(shape.take_front(axis))), size(shape[axis]),
        inner(ShapedType::getNumElements(shape.drop_front(axis + 1))) {}

  int64_t index(int64_t before, int64_t position, int64_t after) const {
    return (before * size + position) * inner + after;
  }

  int64_t outer, size, inner;
};

/// Combines two tensors of one shape, element by element.
Tensor combine(Combiner combiner, const Tensor &lhs, const Tensor &rhs);
void evaluateProduct(ProductOpInterface product, ArrayRef<Tensor> operands, Tensor &result);
void evaluateBlockProduct(BlockDenseOp op, ArrayRef<Tensor> operands, Tensor &result);
/// False if the op is no reduction.
bool evaluateReduction(Operation *op, const Tensor &input, Tensor &result);

} // namespace mlir::qc::interpreter

#endif
