#include "quantc/Interpreter/HalfWeights.h"
#include "quantc/Transforms/Passes.h"

#include <cmath>

namespace mlir::qc {
#define GEN_PASS_DEF_CHECKSUBNORMALSPASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

static bool isSubnormal(float value) { return std::fpclassify(value) == FP_SUBNORMAL; }

/// Whether the constant's subnormal values may be replaced by zeros. A scale's may not, since it
/// defines a quantized tensor, and a scalar is likely to be a deliberate bound.
static bool holdsWeights(Operation *op) {
  auto constant = dyn_cast<ConstantOp>(op);
  if (!constant)
    return isWidening(op);
  return constant.getType().getElementType().isF32() && constant.getType().getNumElements() > 1 &&
         llvm::none_of(op->getUsers(), llvm::IsaPred<QuantizeOp, DequantizeOp, RequantizeOp>);
}

namespace {

struct CheckSubnormals final : qc::impl::CheckSubnormalsPassBase<CheckSubnormals> {
  using Base::Base;

  void runOnOperation() override {
    int64_t multiplied = 0;
    Operation *first = nullptr;
    getOperation().walk([&](Operation *op) {
      auto user = llvm::find_if(op->getUsers(), llvm::IsaPred<ProductOpInterface, IndexedDenseOp>);
      if (!holdsWeights(op) || (!zero && user == op->user_end()))
        return;
      Tensor weights = *evaluateWeights(op->getResult(0));
      int64_t count = countWeights(weights, isSubnormal);
      if (count == 0)
        return;
      if (auto constant = dyn_cast<ConstantOp>(op); constant && zero)
        return constant.setValueAttr(withZeros(weights).toAttr());
      if (zero)
        return op->getResult(0).replaceAllUsesWith(
            createWeights(op, narrowIfExact(withZeros(widenHalves(weights)))));
      multiplied += count;
      first = first ? first : *user;
    });
    if (first)
      emitWarning(first->getLoc())
          << multiplied << " weights of this and other layers are subnormal, which makes most "
          << "processors slow; --zero-subnormal-weights replaces them with zeros";
  }

  static Tensor withZeros(const Tensor &weights) {
    Tensor result(weights.getElementType(), weights.getShape());
    for (int64_t i : llvm::seq(weights.size()))
      result.setFloat(i, isSubnormal(weights.getFloat(i)) ? 0 : weights.getFloat(i));
    return result;
  }
};

} // namespace
