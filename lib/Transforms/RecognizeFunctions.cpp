#include "IndexedProducts.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "quantc/Dialect/Generation.h"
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

/// Before: slice(softmax(concat(scores, sinks))), of the scores
/// After:  the same of concat(sinks, scores), in a generator
///
/// Sinks after the keys would be summed in a lane that depends on the length of the run, so a token
/// would have other bits in a prompt than alone. Subtracting the maximum first changes nothing.
struct RecognizeSinks final : OpRewritePattern<SliceOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(SliceOp op, PatternRewriter &rewriter) const override {
    auto softmax = op.getInput().getDefiningOp<SoftmaxOp>();
    int64_t axis = getRank(op) - 1;
    if (!softmax || !softmax->hasOneUse() || op.getAxis() != axis || op.getStep() != 1 ||
        op.getStart().getValue() != 0 || !isGenerator(op->getParentOfType<func::FuncOp>()))
      return rewriter.notifyMatchFailure(op, "not the first weights of a generator's softmax");
    Value all = softmax.getInput();
    if (auto centered = all.getDefiningOp<SubOp>())
      if (auto peak = centered.getRhs().getDefiningOp<ReduceMaxOp>();
          peak && peak.getAxis() == axis && peak.getInput() == centered.getLhs())
        all = peak.getInput();
    auto concat = all.getDefiningOp<ConcatOp>();
    if (!concat || concat.getAxis() != axis || concat.getInputs().size() != 2)
      return rewriter.notifyMatchFailure(op, "the scores are not joined of two parts");
    Value scores = concat.getInputs().front(), sinks = concat.getInputs().back();
    Dim keys = getDims(scores).back(), count = getDims(sinks).back();
    if (getDims(op).back() != keys || keys.getConstant() || !count.getConstant())
      return rewriter.notifyMatchFailure(op, "the slice drops no fixed number of sinks");

    all = ConcatOp::create(rewriter, concat.getLoc(), ValueRange{sinks, scores}, axis);
    Value weights = SoftmaxOp::create(rewriter, softmax.getLoc(), all.getType(), all);
    rewriter.replaceOpWithNewOp<SliceOp>(op, weights, axis, count, keys);
    return success();
  }
};

struct RecognizeFunctions final : qc::impl::RecognizeFunctionsPassBase<RecognizeFunctions> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add<RecognizeGelu, RecognizeLayerNorm, RecognizeSinks>(&getContext());
    addIndexedProductPatterns(patterns);
    if (failed(applyPatternsGreedily(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
