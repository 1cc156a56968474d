#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "quantc/Interpreter/Rewriting.h"
#include "quantc/Transforms/Passes.h"

#include <cmath>

namespace mlir::qc {
#define GEN_PASS_DEF_FORMINTEGEROPSPASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// The largest distance of an 8-bit value from its zero point.
static double getLargestOffset(Value operand, Value zeroPoint) {
  if (getElementTypeOrSelf(operand).isUnsignedInteger() || (zeroPoint && !isZero(zeroPoint)))
    return 255;
  return 128;
}

/// Whether every sum of the product fits 32 bits, if each term is at most `term` in magnitude and a
/// bias of at most `bias` is added.
static bool fitsInt32(ProductOpInterface product, double term, double bias) {
  std::optional<int64_t> depth =
      findUpperBound(product->getParentOfType<func::FuncOp>(), product.getDepth());
  return depth && static_cast<double>(*depth) * term + bias <= INT32_MAX;
}

/// Whether `operand` has one element for each position of the last axis of `result`.
static bool isPerChannel(Value operand, Value result) {
  return getRank(operand) == 1 && getRank(result) >= 1 &&
         getDims(operand).back() == getDims(result).back();
}

/// Whether the op follows a product through per-channel ops that all work along the last axis.
static bool followsProduct(Operation *op) {
  while (isa_and_present<BiasAddOp, RequantizeOp>(op)) {
    if (std::optional<int64_t> axis = findAxis(op); axis && *axis != getRank(op->getResult(0)) - 1)
      return false;
    op = op->getOperand(0).getDefiningOp();
  }
  return isa_and_present<ProductOpInterface>(op);
}

/// Reshapes the left operand's scale or zero point so that it broadcasts to the product's result.
static Value alongRows(OpBuilder &builder, DequantizeOp lhs, Value parameter) {
  if (getRank(parameter) == 0)
    return parameter;
  Dims dims(getRank(lhs) - getAxis(lhs), 1);
  dims.front() = getDims(parameter).front();
  return ReshapeOp::create(builder, lhs.getLoc(), parameter, dims);
}

namespace {

/// Before: product(qc.dequantize(%x, %sx, %zx), qc.dequantize(%w, %sw, %zw))
/// After:  qc.requantize(product(%x, %w, %zx, %zw), %sx * %sw)
template <typename ProductOp>
struct FormIntegerProduct final : OpRewritePattern<ProductOp> {
  using OpRewritePattern<ProductOp>::OpRewritePattern;

  LogicalResult matchAndRewrite(ProductOp op, PatternRewriter &rewriter) const override {
    if (explainFloatProduct(op))
      return rewriter.notifyMatchFailure(op, "operands are not scaled 8-bit integers");
    auto lhs = op.getLhs().template getDefiningOp<DequantizeOp>();
    auto rhs = op.getRhs().template getDefiningOp<DequantizeOp>();
    Value lhsZeroPoint, rhsZeroPoint;
    if (!isZero(lhs.getZeroPoint()) || !isZero(rhs.getZeroPoint())) {
      lhsZeroPoint = alongRows(rewriter, lhs, lhs.getZeroPoint());
      rhsZeroPoint = rhs.getZeroPoint();
    }
    double term = getLargestOffset(lhs.getInput(), lhsZeroPoint) *
                  getLargestOffset(rhs.getInput(), rhsZeroPoint);
    Type element = rewriter.getIntegerType(fitsInt32(op, term, 0) ? 32 : 64);
    Value sums =
        op.rebuild(rewriter, lhs.getInput(), rhs.getInput(), element, lhsZeroPoint, rhsZeroPoint);
    if (lhs.getAxis()) {
      Value scaled = RequantizeOp::create(rewriter, op.getLoc(), sums, rhs.getScale());
      rewriter.replaceOpWithNewOp<MulOp>(op, scaled, alongRows(rewriter, lhs, lhs.getScale()));
      return success();
    }
    Value scale = MulOp::create(rewriter, op.getLoc(), lhs.getScale(), rhs.getScale());
    rewriter.replaceOpWithNewOp<RequantizeOp>(op, sums, scale);
    return success();
  }
};

/// Applies per-row scales after the product, so that it can run in integers. Each is constant along
/// the sum, so only float rounding changes.
///
/// Before: product(qc.mul(qc.dequantize(%x), %rowScales), qc.dequantize(%w))
/// After:  qc.mul(product(qc.dequantize(%x), qc.dequantize(%w)), %rowScales)
template <typename ProductOp>
struct SinkRowScales final : OpRewritePattern<ProductOp> {
  using OpRewritePattern<ProductOp>::OpRewritePattern;

  LogicalResult matchAndRewrite(ProductOp op, PatternRewriter &rewriter) const override {
    auto scaled = op.getLhs().template getDefiningOp<MulOp>();
    if (!scaled || scaled.getLhs().getType() != scaled.getType() ||
        evaluateConstant(scaled.getRhs()))
      return rewriter.notifyMatchFailure(op, "the left operand is not scaled as the model runs");
    Dims dims = getDims(scaled.getRhs());
    size_t summedAxes = std::is_same_v<ProductOp, ConvOp> ? getRank(scaled) - 1 : 1;
    if (product(ArrayRef(dims).take_back(summedAxes)) != 1)
      return rewriter.notifyMatchFailure(op, "the scales vary along the sum");
    if (explainFloatProduct(op, scaled.getLhs()))
      return rewriter.notifyMatchFailure(op, "the product would still be in float");
    Value sums = op.rebuild(rewriter, scaled.getLhs(), op.getRhs(), rewriter.getF32Type(), {}, {});
    rewriter.replaceOpWithNewOp<MulOp>(op, sums, scaled.getRhs());
    return success();
  }
};

/// Recognizes the scaling that ONNX files put after MatMulInteger.
///
/// Before: qc.mul(qc.cast(integer product), %scale)
/// After:  qc.requantize(integer product, %scale)
struct FormRequantize final : OpRewritePattern<MulOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(MulOp op, PatternRewriter &rewriter) const override {
    auto cast = op.getLhs().getDefiningOp<CastOp>();
    auto product =
        dyn_cast_if_present<ProductOpInterface>(cast ? cast.getInput().getDefiningOp() : nullptr);
    if (!product || !product.isInteger() || !op.getType().getElementType().isF32())
      return rewriter.notifyMatchFailure(op, "does not scale an integer product");
    if (getRank(op.getRhs()) != 0 && !isPerChannel(op.getRhs(), cast))
      return rewriter.notifyMatchFailure(op, "the scale is neither one value nor one per channel");
    rewriter.replaceOpWithNewOp<RequantizeOp>(op, cast.getInput(), op.getRhs());
    return success();
  }
};

/// Before: qc.add(qc.requantize(%sums, %s), %bias)
/// After:  qc.requantize(qc.bias_add(%sums, %b), %s), if %bias is qc.dequantize(%b, %s) and the sum
///         cannot overflow; otherwise qc.bias_add(qc.requantize(%sums, %s), %bias)
struct FormBiasAdd final : OpRewritePattern<AddOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(AddOp op, PatternRewriter &rewriter) const override {
    bool swapped = !op.getLhs().getDefiningOp<RequantizeOp>();
    auto scaled = op->getOperand(swapped ? 1 : 0).getDefiningOp<RequantizeOp>();
    Value bias = op->getOperand(swapped ? 0 : 1);
    if (!scaled || scaled.getZeroPoint() || !followsProduct(scaled) || !isPerChannel(bias, scaled))
      return rewriter.notifyMatchFailure(op, "does not add a bias to a scaled product");

    if (Value integerBias = matchAccumulatorBias(scaled, bias)) {
      Value biased = BiasAddOp::create(rewriter, op.getLoc(), scaled.getInput(), integerBias);
      rewriter.replaceOp(op, clonePointwise(rewriter, scaled, scaled.getInput(), biased));
    } else {
      rewriter.replaceOpWithNewOp<BiasAddOp>(op, scaled, bias);
    }
    return success();
  }

  static Value matchAccumulatorBias(RequantizeOp scaled, Value bias) {
    auto source = bias.getDefiningOp<DequantizeOp>();
    auto product = dyn_cast_if_present<ProductOpInterface>(scaled.getInput().getDefiningOp());
    if (!source || !product || !isZero(source.getZeroPoint()) ||
        getElementTypeOrSelf(source.getInput()) != getElementTypeOrSelf(scaled.getInput()))
      return {};
    std::optional<Tensor> values = evaluateConstant(source.getInput());
    std::optional<Tensor> scale = evaluateConstant(scaled.getScale());
    std::optional<Tensor> biasScale = evaluateConstant(source.getScale());
    if (!values || !scale || !biasScale ||
        scale->broadcast(values->getShape()).getBytes() !=
            biasScale->broadcast(values->getShape()).getBytes())
      return {};
    double largest = 0;
    for (int64_t i = 0; i < values->size(); ++i)
      largest = std::max(largest, std::fabs(values->getNumber(i)));
    double term = getLargestOffset(product.getLhs(), product.getLhsZeroPoint()) *
                  getLargestOffset(product.getRhs(), product.getRhsZeroPoint());
    return fitsInt32(product, term, largest) ? source.getInput() : Value();
  }
};

/// Merges a quantize into the requantize before it. The result is still rounded to an integer once.
///
/// Before: qc.quantize(qc.requantize(%sums, %s), %sy, %zy)
/// After:  qc.requantize(%sums, %s / %sy, %zy)
struct AbsorbQuantize final : OpRewritePattern<QuantizeOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(QuantizeOp op, PatternRewriter &rewriter) const override {
    auto scaled = op.getInput().getDefiningOp<RequantizeOp>();
    if (!scaled || !scaled->hasOneUse() || op.getAxis())
      return rewriter.notifyMatchFailure(op, "not the only use of a requantize, with one scale");
    if (!combinesWell(op.getScale(), scaled.getScale(), [](double to, double s) { return s / to; }))
      return rewriter.notifyMatchFailure(op, "the ratio of the scales is not an ordinary constant");
    Value ratio = DivOp::create(rewriter, op.getLoc(), scaled.getScale(), op.getScale());
    rewriter.replaceOpWithNewOp<RequantizeOp>(op, scaled.getInput(), ratio, op.getZeroPoint(),
                                              scaled.getAxis());
    return success();
  }
};

/// Exporters flatten the leading axes for a two-dimensional Gemm, and restore them afterwards. Rows
/// are independent, so the dense layer can compute the restored shape directly.
///
/// Before: qc.reshape(per-channel ops(qc.dense(%x, %w))), keeping the last axis
/// After:  per-channel ops(qc.dense(qc.reshape(%x), %w))
struct AbsorbUnflatten final : OpRewritePattern<ReshapeOp> {
  using Base::Base;

  static bool ignoresLeadingAxes(Operation *op) {
    if (isa<BiasAddOp, RequantizeOp, QuantizeOp>(op))
      return !findAxis(op);
    return isa<AddOp>(op) && isPerChannel(op->getOperand(1), op->getOperand(0));
  }

  LogicalResult matchAndRewrite(ReshapeOp op, PatternRewriter &rewriter) const override {
    SmallVector<Operation *> chain;
    Operation *source = op.getInput().getDefiningOp();
    for (; source && source->hasOneUse() && ignoresLeadingAxes(source);
         source = source->getOperand(0).getDefiningOp())
      chain.push_back(source);
    auto dense = dyn_cast_if_present<DenseOp>(source);
    Dims dims = getDims(op.getType());
    if (!dense || !dense->hasOneUse() || dims.empty() || dims.back() != getDims(dense).back() ||
        !(dims.back() - 1).isKnownNonNegative())
      return rewriter.notifyMatchFailure(op, "does not regroup the rows of a dense layer");
    if (dense.getLhsZeroPoint() && getRank(dense.getLhsZeroPoint()) != 0)
      return rewriter.notifyMatchFailure(op, "the zero points would need regrouping too");

    dims.back() = getDims(dense.getLhs()).back();
    Value rows = ReshapeOp::create(rewriter, op.getLoc(), dense.getLhs(), dims);
    Operation *regrouped = rewriter.clone(*dense);
    regrouped->setOperand(0, rows);
    Value result = regrouped->getResult(0);
    result.setType(getTensorType(getDims(op.getType()), getElementTypeOrSelf(result)));
    for (Operation *link : llvm::reverse(chain))
      result = clonePointwise(rewriter, link, link->getOperand(0), result);
    rewriter.replaceOp(op, result);
    return success();
  }
};

struct FormIntegerOps final : qc::impl::FormIntegerOpsPassBase<FormIntegerOps> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns
        .add<FormIntegerProduct<DenseOp>, FormIntegerProduct<BatchMatmulOp>,
             FormIntegerProduct<ConvOp>, SinkRowScales<DenseOp>, SinkRowScales<BatchMatmulOp>,
             SinkRowScales<ConvOp>, FormRequantize, FormBiasAdd, AbsorbQuantize, AbsorbUnflatten>(
            &getContext());
    // Go top down, so that a product becomes an integer one before AbsorbUnflatten puts a reshape
    // between it and its dequantized operand.
    if (failed(applyPatternsGreedily(getOperation(), std::move(patterns),
                                     GreedyRewriteConfig().setUseTopDownTraversal())))
      signalPassFailure();
  }
};

} // namespace
