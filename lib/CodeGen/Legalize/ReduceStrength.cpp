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

/// The input of a conversion between signed and unsigned bytes that keeps their order, or null.
static Value findRecoded(Value value) {
  auto cast = value.getDefiningOp<CastOp>();
  auto flip = cast ? cast.getInput().getDefiningOp<XorOp>() : nullptr;
  if (!flip || getRank(flip.getRhs()) != 0)
    return {};
  Type from = getElementTypeOrSelf(flip.getType()), to = getElementTypeOrSelf(value);
  bool recodes = from.isInteger(8) && to.isInteger(8) && from != to &&
                 evaluateScalar(flip.getRhs()) == (isUnsigned(from) ? 128 : -128);
  return recodes ? flip.getLhs() : Value();
}

/// The same zero point for bytes of the other signedness, or null if it is no constant scalar.
static Value recodeZeroPoint(IRRewriter &rewriter, Value zeroPoint, Type to) {
  std::optional<double> zero = getRank(zeroPoint) == 0 ? evaluateScalar(zeroPoint) : std::nullopt;
  if (!zero)
    return {};
  return createScalar(rewriter, zeroPoint.getLoc(), to, *zero + (isUnsigned(to) ? 128 : -128));
}

static void eraseIfUnused(IRRewriter &rewriter, CastOp recoding) {
  Operation *flip = recoding.getInput().getDefiningOp();
  for (Operation *op : {recoding.getOperation(), flip})
    if (op->use_empty())
      rewriter.eraseOp(op);
}

/// A product may take bytes of the other signedness than the model has. Rounding gives those
/// directly if the zero point moves by 128.
///
/// Before: qc.cast(qc.xor(qc.quantize(%x, %s, 3 : ui8), 128)) : i8
/// After:  qc.quantize(%x, %s, -125 : i8)
static void recodeByRounding(IRRewriter &rewriter, CastOp op) {
  Value source = findRecoded(op);
  Operation *rounding = source ? source.getDefiningOp() : nullptr;
  if (!isa_and_present<QuantizeOp, RequantizeOp>(rounding) || !rounding->hasOneUse() ||
      !op.getInput().hasOneUse())
    return;
  rewriter.setInsertionPoint(rounding);
  Value zeroPoint =
      recodeZeroPoint(rewriter, rounding->getOperand(2), op.getType().getElementType());
  if (!zeroPoint)
    return;
  rounding->setOperand(2, zeroPoint);
  source.setType(op.getType());
  rewriter.replaceAllUsesWith(op, source);
  eraseIfUnused(rewriter, op);
}

/// Before: qc.dequantize(qc.cast(qc.xor(%q, -128)) : ui8, %s, 3 : ui8)
/// After:  qc.dequantize(%q, %s, -125 : i8)
static void dequantizeBeforeRecoding(IRRewriter &rewriter, DequantizeOp op) {
  Value source = findRecoded(op.getInput());
  Value zeroPoint =
      source ? recodeZeroPoint(rewriter, op.getZeroPoint(), getElementTypeOrSelf(source)) : Value();
  if (!zeroPoint)
    return;
  auto recoding = op.getInput().getDefiningOp<CastOp>();
  op->setOperands({source, op.getScale(), zeroPoint});
  eraseIfUnused(rewriter, recoding);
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
      else if (auto cast = dyn_cast<CastOp>(op))
        recodeByRounding(rewriter, cast);
      else if (auto dequantize = dyn_cast<DequantizeOp>(op))
        dequantizeBeforeRecoding(rewriter, dequantize);
    });
  }
};

} // namespace
