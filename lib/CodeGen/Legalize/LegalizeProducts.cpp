#include "Repeats.h"
#include "quantc/CodeGen/Legalize/Passes.h"
#include "quantc/Interpreter/Rewriting.h"
#include "quantc/Target/Multiplier.h"
#include "quantc/Target/Target.h"

namespace mlir::qc {
#define GEN_PASS_DEF_LEGALIZEPRODUCTSPASS
#include "quantc/CodeGen/Legalize/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;
using codegen::withoutRepeats;

/// What is added to an 8-bit value to bring it into the range of another type.
static int64_t getShift(Type from, Type to) {
  return getIntegerRange(to).first - getIntegerRange(from).first;
}

namespace {

class Legalizer {
public:
  Legalizer(MLIRContext *context, const Multiplier &multiplier)
      : rewriter(context), multiplier(multiplier) {}

  void legalize(ProductOpInterface product);
  void legalizeDepthwise(ConvOp op);

private:
  Value recode(Value value, Type to);
  Value convertOperand(Value operand, Type to);
  Value convertZeroPoint(Location loc, Value zeroPoint, int64_t shift, Type to);
  Value chooseSpanStart(Location loc, Value zeroPoint, int64_t span);
  Value sumAlong(Location loc, Value operand, int64_t axis, Type element);

  IRRewriter rewriter;
  const Multiplier &multiplier;
  /// Maps a value that was converted back to what it was converted from.
  DenseMap<Value, Value> stored;
};

} // namespace

/// Between signed and unsigned bytes, this adds or subtracts 128.
Value Legalizer::recode(Value value, Type to) {
  Location loc = value.getLoc();
  Type from = getElementTypeOrSelf(value);
  value = XorOp::create(rewriter, loc, value,
                        createScalar(rewriter, loc, from, isUnsigned(from) ? 128 : -128));
  return CastOp::create(rewriter, loc, value, to);
}

/// Converts next to the producer, which then stores only the new form. Other users convert back.
Value Legalizer::convertOperand(Value operand, Type to) {
  Type from = getElementTypeOrSelf(operand);
  if (from == to)
    return operand;
  if (Value known = stored.lookup(operand); known && getElementTypeOrSelf(known) == to)
    return known;
  OpBuilder::InsertionGuard guard(rewriter);
  Operation *producer = operand.getDefiningOp();
  if (isa_and_present<ViewOpInterface>(producer)) {
    Value source = convertOperand(producer->getOperand(0), to);
    return cloneMovement(rewriter, producer, source);
  }

  if (auto pad = dyn_cast_if_present<PadOp>(producer)) {
    Value source = convertOperand(pad.getInput(), to);
    return PadOp::create(rewriter, pad.getLoc(), source, recode(pad.getFill(), to),
                         pad.getBefore().toDims(), pad.getAfter());
  }

  // In a batch loop an input is the current run's. Before the loop it would be the first run's.
  auto loop = rewriter.getInsertionBlock()->getParent()->getParentOfType<RaggedLoopOp>();
  if (!producer && loop && loop.isBatchLoop() &&
      isa<func::FuncOp>(operand.getParentBlock()->getParentOp()))
    return recode(operand, to);

  auto uses = llvm::to_vector(llvm::make_pointer_range(operand.getUses()));
  rewriter.setInsertionPointAfterValue(operand);
  Value converted = recode(operand, to);
  if (producer && !isa<ConstantOp>(producer) && !stored.contains(operand)) {
    Value restored = recode(converted, from);
    for (OpOperand *use : uses)
      use->set(restored);
    stored[restored] = converted;
  }
  return converted;
}

Value Legalizer::convertZeroPoint(Location loc, Value zeroPoint, int64_t shift, Type to) {
  Value offset = createScalar(rewriter, loc, to, static_cast<double>(shift));
  if (!zeroPoint)
    return offset;
  return AddOp::create(rewriter, loc, CastOp::create(rewriter, loc, zeroPoint, to), offset);
}

/// The start of the range of `span` activations that the microkernel is fastest for. Activations
/// cluster around their zero point, so the range is centred there if it can be.
Value Legalizer::chooseSpanStart(Location loc, Value zeroPoint, int64_t span) {
  auto number = [&](int64_t value) {
    return createScalar(rewriter, loc, getElementTypeOrSelf(zeroPoint), static_cast<double>(value));
  };
  // All rows share the range, so it is centred on the mean of their zero points.
  if (getRank(zeroPoint) != 0) {
    Dim rows = product(getDims(zeroPoint));
    Value sum = SumOp::create(rewriter, loc, ReshapeOp::create(rewriter, loc, zeroPoint, rows), 0);
    sum = ReshapeOp::create(rewriter, loc, sum, Dims());
    Value count = SizesOp::create(rewriter, loc, sum.getType(),
                                  DimsAttr::fromDims(loc.getContext(), Dim::max(rows, 1)));
    zeroPoint = DivOp::create(rewriter, loc, sum, count);
  }
  Value start = SubOp::create(rewriter, loc, zeroPoint, number(span / 2));
  start = MaxOp::create(rewriter, loc, start, number(0));
  return MinOp::create(rewriter, loc, start, number(UINT8_MAX - span));
}

Value Legalizer::sumAlong(Location loc, Value operand, int64_t axis, Type element) {
  return SumOp::create(rewriter, loc, CastOp::create(rewriter, loc, operand, element), axis);
}

/// sum((a - za) * (b - zb)) = sum(a * b) - za * sum(b) - zb * (sum(a) - depth * za). The terms may
/// wrap, since the total is right modulo the result's width.
void Legalizer::legalize(ProductOpInterface product) {
  Operation *op = product;
  std::optional<Tensor> weights = evaluateConstant(withoutRepeats(product.getRhs()));
  int64_t span = multiplier.getExactSpan(weights ? &*weights : nullptr, product.getRhsDepthAxis());
  Location loc = op->getLoc();
  Type lhsType = multiplier.geometry.getLhsType(op->getContext()), rhsType = rewriter.getI8Type();
  Type element = getElementTypeOrSelf(product.getResult());
  int64_t lhsShift = getShift(getElementTypeOrSelf(product.getLhs()), lhsType);
  int64_t rhsShift = getShift(getElementTypeOrSelf(product.getRhs()), rhsType);

  rewriter.setInsertionPoint(op);
  Value lhsZero = convertZeroPoint(loc, product.getLhsZeroPoint(), lhsShift, element);
  Value rhsZero = convertZeroPoint(loc, product.getRhsZeroPoint(), rhsShift, element);
  Value lhs = convertOperand(product.getLhs(), lhsType);
  Value rhs = convertOperand(product.getRhs(), rhsType);

  // The microkernel subtracts the start of its range, so that part of the zero point needs no
  // correction here.
  Value spanStart = span < Multiplier::kFullSpan ? chooseSpanStart(loc, lhsZero, span) : Value();
  Value uncorrected = spanStart ? SubOp::create(rewriter, loc, lhsZero, spanStart) : lhsZero;

  SmallVector<Value> corrections;
  if (!isZero(uncorrected)) {
    Value sums = sumAlong(loc, withoutRepeats(rhs), product.getRhsDepthAxis(), element);
    if (isa<DenseOp>(op))
      sums = ReshapeOp::create(rewriter, loc, sums, getDims(rhs).front());
    corrections.push_back(MulOp::create(rewriter, loc, sums, uncorrected));
  }
  if (!isZero(rhsZero)) {
    Value depth = SizesOp::create(rewriter, loc, RankedTensorType::get({}, element),
                                  DimsAttr::fromDims(op->getContext(), product.getDepth()));
    Value centered = SubOp::create(rewriter, loc, sumAlong(loc, lhs, getRank(lhs) - 1, element),
                                   MulOp::create(rewriter, loc, depth, lhsZero));
    corrections.push_back(MulOp::create(rewriter, loc, centered, rhsZero));
  }

  Value kept = spanStart ? CastOp::create(rewriter, loc, spanStart, lhsType) : Value();
  Value result = product.rebuild(rewriter, lhs, rhs, element, kept,
                                 kept ? createScalar(rewriter, loc, rhsType, 0) : Value());
  for (Value correction : corrections)
    result = SubOp::create(rewriter, loc, result, correction);
  rewriter.replaceOp(op, result);
}

/// The depthwise kernel gets weights less their zero point, so only the left one needs correcting.
/// The input gets the same type as other products' inputs, so that no layer converts between them.
void Legalizer::legalizeDepthwise(ConvOp op) {
  Location loc = op.getLoc();
  Type lhsType = multiplier.geometry.getLhsType(op.getContext());
  Type element = op.getType().getElementType();
  rewriter.setInsertionPoint(op);
  Value lhsZero = convertZeroPoint(loc, op.getLhsZeroPoint(),
                                   getShift(getElementTypeOrSelf(op.getLhs()), lhsType), element);
  Value rhsZero = op.getRhsZeroPoint(), lhs = convertOperand(op.getLhs(), lhsType);
  Value result = op.rebuild(rewriter, lhs, op.getRhs(), element,
                            rhsZero ? createScalar(rewriter, loc, lhsType, 0) : Value(), rhsZero);
  if (!isZero(lhsZero)) {
    Value rows = ReshapeOp::create(rewriter, loc, op.getRhs(), Dims{op.getGroups(), op.getDepth()});
    Value byTaps = TransposeOp::create(rewriter, loc, rows, ArrayRef<int64_t>{1, 0});
    Value centered = SubOp::create(rewriter, loc, CastOp::create(rewriter, loc, byTaps, element),
                                   convertZeroPoint(loc, rhsZero, 0, element));
    Value totals = ReshapeOp::create(rewriter, loc, SumOp::create(rewriter, loc, centered, 0),
                                     Dims{op.getGroups()});
    result = SubOp::create(rewriter, loc, result, MulOp::create(rewriter, loc, totals, lhsZero));
  }
  rewriter.replaceOp(op, result);
}

namespace {

struct LegalizeProducts final : qc::impl::LegalizeProductsPassBase<LegalizeProducts> {
  void runOnOperation() override {
    const Target *target = getTargetOf(getOperation());
    if (!target)
      return signalPassFailure();
    Legalizer legalizer(&getContext(), *target->int8Multiplier);
    for (ProductOpInterface product : collectOps<ProductOpInterface>(getOperation())) {
      if (!getElementTypeOrSelf(product.getLhs()).isInteger(8))
        continue;
      // The convolutions that remain are depthwise.
      if (auto conv = dyn_cast<ConvOp>(product.getOperation()))
        legalizer.legalizeDepthwise(conv);
      else
        legalizer.legalize(product);
    }
  }
};

} // namespace
