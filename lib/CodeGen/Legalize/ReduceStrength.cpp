#include "quantc/CodeGen/Legalize/Passes.h"
#include "quantc/Interpreter/Rewriting.h"

namespace mlir::qc {
#define GEN_PASS_DEF_REDUCESTRENGTHPASS
#include "quantc/CodeGen/Legalize/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// Whether the number is a power of two, far from both ends of a float's range.
static bool hasExactReciprocal(double divisor) {
  int exponent = 0;
  return std::frexp(divisor, &exponent) == 0.5 && std::abs(exponent) < 100;
}

namespace {

/// Before: qc.div(%x, 8.0)
/// After:  qc.mul(%x, 0.125)
struct ReduceStrength final : qc::impl::ReduceStrengthPassBase<ReduceStrength> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    getOperation().walk([&](DivOp op) {
      Type element = op.getType().getElementType();
      if (!element.isF32() || getRank(op.getRhs()) != 0)
        return;
      std::optional<double> divisor = evaluateScalar(op.getRhs());
      if (!divisor || !hasExactReciprocal(*divisor))
        return;
      rewriter.setInsertionPoint(op);
      Value factor = createScalar(rewriter, op.getLoc(), element, 1 / *divisor);
      rewriter.replaceOpWithNewOp<MulOp>(op, op.getLhs(), factor);
    });
  }
};

} // namespace
