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

/// Before: qc.div(%x, 8.0)
/// After:  qc.mul(%x, 0.125)
static void multiplyByReciprocal(IRRewriter &rewriter, DivOp op) {
  Type element = op.getType().getElementType();
  if (!element.isF32() || getRank(op.getRhs()) != 0)
    return;
  std::optional<double> divisor = evaluateScalar(op.getRhs());
  if (!divisor || !hasExactReciprocal(*divisor))
    return;
  Value factor = createScalar(rewriter, op.getLoc(), element, 1 / *divisor);
  rewriter.replaceOpWithNewOp<MulOp>(op, op.getLhs(), factor);
}

/// A product's bias follows the correction for its zero point. Integers wrap, so this is exact.
///
/// Before: qc.bias_add(qc.sub(%x, %correction), %bias)
/// After:  qc.add(%x, qc.sub(%bias, %correction))
static void joinOffsets(IRRewriter &rewriter, Operation *op) {
  auto corrected = op->getOperand(0).getDefiningOp<SubOp>();
  OpOperand &bias = op->getOpOperand(1);
  Value result = op->getResult(0);
  auto isConstantRow = [&](Value value) {
    return value.getDefiningOp<ConstantOp>() && getRank(value) == 1;
  };
  if (!corrected || !corrected->hasOneUse() || isReal(getElementTypeOrSelf(result)) ||
      !isConstantRow(corrected.getRhs()) || !isConstantRow(bias.get()) ||
      getFirstResultAxis(bias) != getRank(result) - 1)
    return;
  Value offsets = SubOp::create(rewriter, op->getLoc(), bias.get(), corrected.getRhs());
  rewriter.replaceOpWithNewOp<AddOp>(op, corrected.getLhs(), offsets);
  rewriter.eraseOp(corrected);
}

namespace {

struct ReduceStrength final : qc::impl::ReduceStrengthPassBase<ReduceStrength> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    getOperation().walk([&](Operation *op) {
      rewriter.setInsertionPoint(op);
      if (auto division = dyn_cast<DivOp>(op))
        multiplyByReciprocal(rewriter, division);
      else if (isa<AddOp, BiasAddOp>(op))
        joinOffsets(rewriter, op);
    });
  }
};

} // namespace
