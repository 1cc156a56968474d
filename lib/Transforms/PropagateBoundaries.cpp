#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "quantc/Interpreter/Rewriting.h"
#include "quantc/Transforms/Passes.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::qc {
#define GEN_PASS_DEF_PROPAGATEBOUNDARIESPASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

using Axis = std::optional<int64_t>;

/// Returns the axis of `to` that `axis` of `from` becomes in a reshape, unless it is split or
/// merged.
static Axis findReshapedAxis(ArrayRef<Dim> from, int64_t axis, ArrayRef<Dim> to) {
  for (int64_t candidate : llvm::seq(static_cast<int64_t>(to.size())))
    if (to[candidate] == from[axis] &&
        product(to.drop_front(candidate)) == product(from.drop_front(axis)))
      return candidate;
  return std::nullopt;
}

/// Returns the result axis that an input axis of a data movement op becomes, if it keeps all its
/// positions in order.
static Axis findAxisAfter(Operation *op, int64_t axis) {
  Dims from = getDims(op->getOperand(0)), to = getDims(op->getResult(0));
  int64_t shifted = axis + getRank(op->getResult(0)) - getRank(op->getOperand(0));
  return TypeSwitch<Operation *, Axis>(op)
      .Case([&](ReshapeOp) { return findReshapedAxis(from, axis, to); })
      .Case([&](TransposeOp view) { return invertPermutationVector(view.getPerm())[axis]; })
      .Case([&](SliceOp view) { return view.getAxis() == axis ? Axis() : axis; })
      .Case([&](BroadcastOp) { return to[shifted] == from[axis] ? shifted : Axis(); })
      .Case<GatherOp, WindowOp>([&](auto along) {
        return along.getAxis() == axis ? Axis() : axis < along.getAxis() ? axis : shifted;
      });
}

template <typename A, typename B>
static bool haveSameParameters(A a, B b) {
  return a.getAxis() == b.getAxis() && areIdentical(a.getScale(), b.getScale()) &&
         areIdentical(a.getZeroPoint(), b.getZeroPoint());
}

/// Whether scaling any 16-bit integer gives a normal float of the same sign, or zero.
static bool hasOrdinaryScale(Value scale) {
  return isConstantWhere(scale, [](double s) { return s > 0x1p-120 && s < 0x1p110; });
}

/// Whether a larger integer always gives a larger float, so that a maximum can be taken first.
static bool keepsOrder(DequantizeOp op) {
  return op && !op.getAxis() && hasOrdinaryScale(op.getScale()) &&
         !getElementTypeOrSelf(op.getInput()).isInteger(32);
}

static bool isPositiveZero(Value value) {
  return isConstantWhere(value, [](double x) { return x == 0 && !std::signbit(x); });
}

/// For `max(x, 0)`, returns `x`.
static Value matchRelu(MaxOp op) {
  bool isRelu = op && op.getLhs().getType() == op.getType() && isPositiveZero(op.getRhs());
  return isRelu ? op.getLhs() : Value();
}

namespace {

/// Moves bytes instead of floats. Exact, since each element keeps its scale.
///
/// Before: move(qc.dequantize(%x, axis = a))
/// After:  qc.dequantize(move(%x), axis = where a ends up)
template <typename MovementOp>
struct SinkDequantize final : OpRewritePattern<MovementOp> {
  using OpRewritePattern<MovementOp>::OpRewritePattern;

  LogicalResult matchAndRewrite(MovementOp op, PatternRewriter &rewriter) const override {
    auto source = op.getInput().template getDefiningOp<DequantizeOp>();
    if (!source)
      return rewriter.notifyMatchFailure(op, "input is not a dequantize");
    Axis before = source.getAxis();
    Axis after = before ? findAxisAfter(op, *before) : Axis();
    if (before && !after)
      return rewriter.notifyMatchFailure(op, "the scales would have to move too");
    Value moved = cloneMovement(rewriter, op, source.getInput());
    rewriter.replaceOp(op, DequantizeOp::create(rewriter, source.getLoc(), moved, source.getScale(),
                                                source.getZeroPoint(), after));
    return success();
  }
};

/// Before: qc.transpose(qc.mul(qc.dequantize(%x), %rowScales))
/// After:  qc.mul(qc.transpose(qc.dequantize(%x)), qc.transpose(%rowScales))
struct SinkRowScalesBelowTranspose final : OpRewritePattern<TransposeOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(TransposeOp op, PatternRewriter &rewriter) const override {
    auto scaled = op.getInput().getDefiningOp<MulOp>();
    if (!scaled || !scaled.getLhs().getDefiningOp<DequantizeOp>() ||
        scaled.getLhs().getType() != scaled.getType() ||
        scaled.getRhs().getType() == scaled.getType() || evaluateConstant(scaled.getRhs()))
      return rewriter.notifyMatchFailure(op, "input is not a dequantize with scales for its rows");
    Dims dims = getDims(scaled.getRhs());
    dims.insert(dims.begin(), getRank(op) - dims.size(), 1);
    Value scales = ReshapeOp::create(rewriter, scaled.getLoc(), scaled.getRhs(), dims);
    scales = TransposeOp::create(rewriter, scaled.getLoc(), scales, op.getPerm());
    Value moved = cloneMovement(rewriter, op, scaled.getLhs());
    rewriter.replaceOp(op, MulOp::create(rewriter, scaled.getLoc(), moved, scales));
    return success();
  }
};

/// Before: qc.concat(qc.dequantize(%a), qc.dequantize(%b)), with equal parameters
/// After:  qc.dequantize(qc.concat(%a, %b))
struct SinkDequantizeBelowConcat final : OpRewritePattern<ConcatOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(ConcatOp op, PatternRewriter &rewriter) const override {
    auto first = op.getInputs().front().getDefiningOp<DequantizeOp>();
    SmallVector<Value> pieces;
    for (Value input : op.getInputs()) {
      auto source = input.getDefiningOp<DequantizeOp>();
      if (!source || source.getAxis() == op.getAxis() || !haveSameParameters(source, first))
        return rewriter.notifyMatchFailure(op, "inputs are not dequantized alike");
      pieces.push_back(source.getInput());
    }
    Value joined = ConcatOp::create(rewriter, op.getLoc(), pieces, op.getAxis());
    rewriter.replaceOpWithNewOp<DequantizeOp>(op, joined, first.getScale(), first.getZeroPoint(),
                                              first.getAxis());
    return success();
  }
};

/// Before: qc.pad(qc.dequantize(%x), 0)
/// After:  qc.dequantize(qc.pad(%x, zero point))
struct SinkDequantizeBelowPad final : OpRewritePattern<PadOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(PadOp op, PatternRewriter &rewriter) const override {
    auto source = op.getInput().getDefiningOp<DequantizeOp>();
    if (!source || source.getAxis() || !isPositiveZero(op.getFill()))
      return rewriter.notifyMatchFailure(op, "does not pad with zeros a tensor of one scale");
    if (evaluateConstant(source.getScale()) && !hasOrdinaryScale(source.getScale()))
      return rewriter.notifyMatchFailure(op, "the zero point may not stand for zero");
    Value padded = PadOp::create(rewriter, op.getLoc(), source.getInput(), source.getZeroPoint(),
                                 op.getBefore().toDims(), op.getAfter());
    rewriter.replaceOp(op, clonePointwise(rewriter, source, source.getInput(), padded));
    return success();
  }
};

/// Exact, since a positive scale keeps the order.
///
/// Before: qc.reduce_max(qc.dequantize(%x))
/// After:  qc.dequantize(qc.reduce_max(%x))
struct SinkDequantizeBelowMaximum final : OpRewritePattern<ReduceMaxOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(ReduceMaxOp op, PatternRewriter &rewriter) const override {
    auto source = op.getInput().getDefiningOp<DequantizeOp>();
    if (!keepsOrder(source) || !(getDims(source)[op.getAxis()] - 1).isKnownNonNegative())
      return rewriter.notifyMatchFailure(op, "not a maximum of narrow integers with one scale");
    Value largest = cloneMovement(rewriter, op, source.getInput());
    rewriter.replaceOp(op, clonePointwise(rewriter, source, source.getInput(), largest));
    return success();
  }
};

/// Exact, since a positive scale keeps the order and maps the zero point to zero.
///
/// Before: qc.max(qc.dequantize(%x), 0)
/// After:  qc.dequantize(qc.max(%x, zero point))
struct SinkDequantizeBelowRelu final : OpRewritePattern<MaxOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(MaxOp op, PatternRewriter &rewriter) const override {
    Value input = matchRelu(op);
    auto source = input ? input.getDefiningOp<DequantizeOp>() : nullptr;
    if (!keepsOrder(source))
      return rewriter.notifyMatchFailure(op, "not a ReLU of narrow integers with one scale");
    Value clamped = MaxOp::create(rewriter, op.getLoc(), source.getInput(), source.getZeroPoint());
    rewriter.replaceOp(op, clonePointwise(rewriter, source, source.getInput(), clamped));
    return success();
  }
};

/// Before: qc.quantize(view(%x), axis = a)
/// After:  view(qc.quantize(%x, axis = where a comes from))
struct HoistQuantizeAboveView final : OpRewritePattern<QuantizeOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(QuantizeOp op, PatternRewriter &rewriter) const override {
    Operation *view = op.getInput().getDefiningOp();
    if (!isRearrangement(view) || !view->hasOneUse())
      return rewriter.notifyMatchFailure(op, "input is not a view with one use");
    Value source = view->getOperand(0);
    Axis before;
    if (Axis after = op.getAxis()) {
      for (int64_t axis : llvm::seq(getRank(source)))
        if (findAxisAfter(view, axis) == after)
          before = axis;
      if (!before)
        return rewriter.notifyMatchFailure(op, "the view makes the scales' axis");
    }
    Value bytes = QuantizeOp::create(rewriter, op.getLoc(), source, op.getScale(),
                                     op.getZeroPoint(), before, op.getReciprocal());
    rewriter.replaceOp(op, cloneMovement(rewriter, view, bytes));
    return success();
  }
};

/// Before: qc.quantize(qc.concat(%a, %b))
/// After:  qc.concat(qc.quantize(%a), qc.quantize(%b))
struct HoistQuantizeAboveConcat final : OpRewritePattern<QuantizeOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(QuantizeOp op, PatternRewriter &rewriter) const override {
    auto concat = op.getInput().getDefiningOp<ConcatOp>();
    if (!concat || !concat->hasOneUse() || op.getAxis() == concat.getAxis())
      return rewriter.notifyMatchFailure(op, "input is not a concat across the scales' axis");
    auto pieces = llvm::map_to_vector(concat.getInputs(), [&](Value piece) {
      return clonePointwise(rewriter, op, concat, piece);
    });
    rewriter.replaceOp(op, ConcatOp::create(rewriter, concat.getLoc(), pieces, concat.getAxis()));
    return success();
  }
};

/// Exact, since the quantize clamps negative values to the same integer as zero.
///
/// Before: qc.quantize(qc.max(%x, 0)), with the type's lowest value as zero point
/// After:  qc.quantize(%x)
struct AbsorbRelu final : OpRewritePattern<QuantizeOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(QuantizeOp op, PatternRewriter &rewriter) const override {
    Value input = matchRelu(op.getInput().getDefiningOp<MaxOp>());
    auto lowest = static_cast<double>(getIntegerRange(op.getType().getElementType()).first);
    if (!input || !hasOrdinaryScale(op.getScale()) ||
        !isConstantWhere(op.getZeroPoint(), [&](double zero) { return zero == lowest; }))
      return rewriter.notifyMatchFailure(op, "not a ReLU that the clamp repeats");
    rewriter.modifyOpInPlace(op, [&] { op.getInputMutable().assign(input); });
    return success();
  }
};

/// Exact, since three float roundings move a 17-bit integer by far less than a half.
///
/// Before: qc.quantize(qc.dequantize(%x)), with equal parameters
/// After:  %x
struct CancelRoundTrip final : OpRewritePattern<QuantizeOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(QuantizeOp op, PatternRewriter &rewriter) const override {
    auto source = op.getInput().getDefiningOp<DequantizeOp>();
    if (!source || !haveSameParameters(op, source) || !hasOrdinaryScale(op.getScale()))
      return rewriter.notifyMatchFailure(op, "does not undo a dequantize");
    rewriter.replaceOp(op, source.getInput());
    return success();
  }
};

struct PropagateBoundaries final : qc::impl::PropagateBoundariesPassBase<PropagateBoundaries> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add<SinkDequantize<ReshapeOp>, SinkDequantize<TransposeOp>, SinkDequantize<SliceOp>,
                 SinkDequantize<BroadcastOp>, SinkDequantize<GatherOp>, SinkDequantize<WindowOp>,
                 SinkDequantizeBelowPad, SinkDequantizeBelowMaximum, SinkDequantizeBelowConcat,
                 SinkDequantizeBelowRelu, SinkRowScalesBelowTranspose, HoistQuantizeAboveView,
                 HoistQuantizeAboveConcat, AbsorbRelu, CancelRoundTrip>(&getContext());
    if (failed(applyPatternsGreedily(getOperation(), std::move(patterns),
                                     GreedyRewriteConfig().setUseTopDownTraversal())))
      signalPassFailure();
  }
};

} // namespace
