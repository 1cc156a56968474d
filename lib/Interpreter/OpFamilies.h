// The interpreter's entry point for each family of ops. Each fills a result that starts as zeros.

#ifndef QUANTC_LIB_INTERPRETER_OPFAMILIES_H
#define QUANTC_LIB_INTERPRETER_OPFAMILIES_H

#include "quantc/Interpreter/DoubleFunctions.h"
#include "quantc/Interpreter/Functions.h"
#include "quantc/Interpreter/Interpreter.h"

#include <cmath>

namespace mlir::qc::interpreter {

/// Computes what Arithmetic.h lists, on a float or a double.
template <typename Number>
struct ScalarArithmetic {
  using Float = Number;
  using Pair = std::array<Float, 2>;
  using Bits = std::conditional_t<sizeof(Float) == 4, uint32_t, uint64_t>;

  static Float constant(double value) { return static_cast<Float>(value); }
  static Float add(Float a, Float b) { return a + b; }
  static Float sub(Float a, Float b) { return a - b; }
  static Float mul(Float a, Float b) { return a * b; }
  static Float div(Float a, Float b) { return a / b; }
  static Float fma(Float a, Float b, Float c) { return std::fma(a, b, c); }
  static Float abs(Float a) { return std::fabs(a); }
  static Float round(Float a) { return std::nearbyint(a); }
  static Float copySign(Float a, Float sign) { return std::copysign(a, sign); }
  static Float ifLess(Float a, Float b, Float then, Float otherwise) {
    return a < b ? then : otherwise;
  }
  static Pair ifRarelyLess(Float a, Float b, function_ref<Pair()> compute, Pair otherwise) {
    return a < b ? compute() : otherwise;
  }
  static Pair fold(ArrayRef<double> constants, Pair state, function_ref<Pair(Pair, Float)> next) {
    for (double each : constants)
      state = next(state, constant(each));
    return state;
  }
  static Float nearestExponent(Float x) {
    auto offset =
        static_cast<std::make_signed_t<Bits>>(llvm::bit_cast<Bits>(x) - kRootHalfBitsOf<Float>);
    return static_cast<Float>(offset >> kFractionBitsOf<Float>);
  }
  static Float addToExponent(Float x, Float shifted) {
    return llvm::bit_cast<Float>(llvm::bit_cast<Bits>(x) +
                                 (llvm::bit_cast<Bits>(shifted) << kFractionBitsOf<Float>));
  }
};

/// The elementary functions of the argument's type.
inline auto getFunctions(float = 0) { return Functions(ScalarArithmetic<float>()); }
inline auto getFunctions(double) { return DoubleFunctions(ScalarArithmetic<double>()); }

/// Adds the upper half of the lanes to the lower until one is left, as compiled code does.
inline float addLanes(std::array<float, kLanes> lanes) {
  for (int half = kLanes / 2; half > 0; half /= 2)
    for (int lane = 0; lane < half; ++lane)
      lanes[lane] += lanes[lane + half];
  return lanes[0];
}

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
void evaluateWinograd(ConvOp op, ArrayRef<Tensor> operands, Tensor &result);
/// Each is a `qc.dense` of rows `[m, k]` and columns `[n, k]`.
Tensor multiplyFloats(const Tensor &rows, const Tensor &columns);
Tensor multiplyInInt16(Int16Scales scales, const Tensor &rows, const Tensor &columns);
void evaluateInt16Product(ProductOpInterface product, ArrayRef<Tensor> operands, Tensor &result);
void evaluateBlockProduct(BlockDenseOp op, ArrayRef<Tensor> operands, Tensor &result);
void evaluateIndexedProduct(ArrayRef<Tensor> operands, Tensor &result);
/// Makes both results itself.
SmallVector<Tensor> evaluateLinearAttention(ArrayRef<Tensor> operands);
/// False if the op is no reduction.
bool evaluateReduction(Operation *op, const Tensor &input, Tensor &result);

} // namespace mlir::qc::interpreter

#endif
