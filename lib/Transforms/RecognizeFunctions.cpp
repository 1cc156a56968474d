#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "quantc/Interpreter/Interpreter.h"
#include "quantc/Transforms/Passes.h"

namespace mlir::qc {
#define GEN_PASS_DEF_RECOGNIZEFUNCTIONSPASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// Whether the value is one f32 constant, equal to `expected` once that is rounded to float.
static bool isScalar(Value value, double expected) {
  return getElementTypeOrSelf(value).isF32() &&
         evaluateScalar(value) == static_cast<float>(expected);
}

/// For `x op constant` in either order, returns `x`.
template <typename CommutativeOp>
static Value matchWithScalar(Value value, double constant) {
  auto op = value ? value.getDefiningOp<CommutativeOp>() : nullptr;
  if (op && isScalar(op.getRhs(), constant))
    return op.getLhs();
  return op && isScalar(op.getLhs(), constant) ? op.getRhs() : Value();
}

/// For `x / constant`, or the product with its reciprocal, returns `x`.
static Value matchQuotient(Value value, double constant) {
  if (auto div = value.getDefiningOp<DivOp>(); div && isScalar(div.getRhs(), constant))
    return div.getLhs();
  return matchWithScalar<MulOp>(value, 1 / constant);
}

/// For `1 + erf(x / sqrt(2))`, returns `x`.
static Value matchTwiceNormalCdf(Value value) {
  Value summand = matchWithScalar<AddOp>(value, 1);
  auto erf = summand ? summand.getDefiningOp<ErfOp>() : nullptr;
  return erf ? matchQuotient(erf.getInput(), llvm::numbers::sqrt2) : Value();
}

/// For the mean of `x` along its last axis, returns `x`.
static Value matchRowMean(Value value) {
  auto div = value.getDefiningOp<DivOp>();
  auto sum = div ? div.getLhs().getDefiningOp<SumOp>() : nullptr;
  if (!sum || sum.getAxis() != getRank(sum.getInput()) - 1)
    return {};
  std::optional<int64_t> count = getDims(sum.getInput()).back().getConstant();
  return count && isScalar(div.getRhs(), static_cast<double>(*count)) ? sum.getInput() : Value();
}

namespace {

/// Before: x * (1 + erf(x / sqrt(2))) * 0.5, with the three factors grouped in any way
/// After:  qc.gelu(x)
struct RecognizeGelu final : OpRewritePattern<MulOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(MulOp op, PatternRewriter &rewriter) const override {
    for (unsigned side : {0, 1}) {
      auto inner = op->getOperand(side).getDefiningOp<MulOp>();
      if (!inner)
        continue;
      std::array<Value, 3> factors = {inner.getLhs(), inner.getRhs(), op->getOperand(1 - side)};
      auto isHalf = [](Value factor) { return isScalar(factor, 0.5); };
      for (Value factor : factors) {
        Value x = matchTwiceNormalCdf(factor);
        if (x && x.getType() == op.getType() && llvm::is_contained(factors, x) && !isHalf(x) &&
            llvm::any_of(factors, isHalf)) {
          rewriter.replaceOpWithNewOp<GeluOp>(op, x);
          return success();
        }
      }
    }
    return rewriter.notifyMatchFailure(op, "not the three factors of GELU");
  }
};

/// Before: d / sqrt(mean(d * d) + epsilon), where d = x - mean(x)
/// After:  qc.layer_norm(x, epsilon)
struct RecognizeLayerNorm final : OpRewritePattern<DivOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(DivOp op, PatternRewriter &rewriter) const override {
    auto centered = op.getLhs().getDefiningOp<SubOp>();
    if (!centered || matchRowMean(centered.getRhs()) != centered.getLhs() ||
        centered.getLhs().getType() != op.getType())
      return rewriter.notifyMatchFailure(op, "the dividend is not a centered row");
    auto root = op.getRhs().getDefiningOp<SqrtOp>();
    auto withEpsilon = root ? root.getInput().getDefiningOp<AddOp>() : nullptr;
    std::optional<double> epsilon =
        withEpsilon ? evaluateScalar(withEpsilon.getRhs()) : std::nullopt;
    Value squares = epsilon ? matchRowMean(withEpsilon.getLhs()) : Value();
    auto square = squares ? squares.getDefiningOp<MulOp>() : nullptr;
    if (!epsilon || !square || square.getLhs() != op.getLhs() || square.getRhs() != op.getLhs())
      return rewriter.notifyMatchFailure(op, "the divisor is not that row's standard deviation");
    rewriter.replaceOpWithNewOp<LayerNormOp>(op, op.getType(), centered.getLhs(),
                                             APFloat(static_cast<float>(*epsilon)));
    return success();
  }
};

struct RecognizeFunctions final : qc::impl::RecognizeFunctionsPassBase<RecognizeFunctions> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add<RecognizeGelu, RecognizeLayerNorm>(&getContext());
    if (failed(applyPatternsGreedily(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
