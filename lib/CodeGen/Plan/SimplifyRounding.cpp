// Kernels are shared between layers, so they read their scales from the weights. What follows from
// the values of those scales must be settled before that.

#include "NestBuilder.h"
#include "quantc/CodeGen/Plan/Passes.h"
#include "quantc/Interpreter/Rewriting.h"
#include "quantc/Target/Target.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

namespace mlir::qc {
#define GEN_PASS_DEF_SIMPLIFYROUNDINGPASS
#include "quantc/CodeGen/Plan/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

/// The furthest that a byte can lie from its zero point.
static constexpr int kByteSpan = UINT8_MAX;

/// NaN is not.
static bool isBetween(double x, double least, double most) { return x >= least && x <= most; }

/// All of the constant that a value of a nest is loaded from.
static std::optional<Tensor> findWeights(Value value) {
  auto load = value.getDefiningOp<plan::LoadOp>();
  auto weights =
      load ? Access::of(load.getView()).buffer.getDefiningOp<plan::WeightsOp>() : nullptr;
  return weights ? std::optional(Tensor::fromAttr(weights.getValue())) : std::nullopt;
}

static std::optional<double> findScalar(Value value) {
  std::optional<Tensor> weights = findWeights(value);
  return weights && weights->size() == 1 ? std::optional(weights->getNumber(0)) : std::nullopt;
}

namespace {

/// The reciprocal of a positive float, as the sum of two. Neither is negative, so the quotient
/// never falls as the dividend rises, and an infinite one stays infinite.
struct SplitReciprocal {
  explicit SplitReciprocal(float divisor) : divisor(divisor), high(1 / divisor) {
    double exact = 1.0 / divisor;
    if (high >= exact)
      high = std::nextafter(high, 0.0F);
    low = static_cast<float>(exact - high);
  }

  float divide(float x) const { return std::fma(x, high, x * low); }

  /// Whether all floats round to the same byte as after a division. Both ways only rise, so it is
  /// enough that they step up at the same floats. Both are also symmetric about zero.
  bool roundsAlike() const {
    constexpr int kNeighbours = 4;
    return llvm::all_of(llvm::seq(kByteSpan), [&](int whole) {
      auto below = static_cast<float>(whole);
      int32_t tie = llvm::bit_cast<int32_t>((below + 0.5F) * divisor);
      return llvm::all_of(llvm::seq_inclusive(-kNeighbours, kNeighbours), [&](int offset) {
        auto x = llvm::bit_cast<float>(tie + offset);
        return std::rint(divide(x)) == std::rint(x / divisor);
      });
    });
  }

  float divisor, high, low;
};

} // namespace

/// Whether each float from 1 to 2 gets the very quotient. So then do all others, unless a term is
/// subnormal.
#ifdef __x86_64__
// Without the FMA instruction, each std::fma would be a library call.
[[gnu::target_clones("fma", "default")]]
#endif
static bool dividesExactly(const SplitReciprocal &reciprocal) {
  int faults = 0;
  for (auto bits = llvm::bit_cast<int32_t>(1.0F); bits < llvm::bit_cast<int32_t>(2.0F); ++bits) {
    auto x = llvm::bit_cast<float>(bits);
    faults += reciprocal.divide(x) != x / reciprocal.divisor ? 1 : 0;
  }
  return faults == 0;
}

/// Erases the op of a nest that defines an unused value, and likewise those of its operands.
static void eraseIfUnused(Value value) {
  SetVector<Operation *> unused;
  if (value.use_empty())
    unused.insert(value.getDefiningOp());
  while (!unused.empty()) {
    Operation *op = unused.pop_back_val();
    Block *body = op->getBlock();
    SmallVector<Value> operands(op->getOperands());
    op->erase();
    for (Value operand : operands)
      if (operand.use_empty() && operand.getParentBlock() == body)
        unused.insert(operand.getDefiningOp());
  }
}

static void replaceOperand(OpOperand &use, Value value) {
  Value old = use.get();
  use.set(value);
  eraseIfUnused(old);
}

/// Returns the quotient of the op's first operand and its second, which is loaded from the weights.
static Value createQuotient(Operation *op, const SplitReciprocal &reciprocal,
                            ImplicitLocOpBuilder &outer) {
  ImplicitLocOpBuilder inner(op->getLoc(), op);
  Access divisor = Access::of(op->getOperand(1).getDefiningOp<plan::LoadOp>().getView());
  auto load = [&](float number) -> Value {
    Tensor factor(inner.getF32Type(), {});
    factor.setFloat(0, number);
    Access place = placeInWeights(outer, factor.toAttr()).with(divisor);
    return plan::LoadOp::create(inner, plan::ViewOp::create(inner, place));
  };
  Value small = MulOp::create(inner, op->getOperand(0), load(reciprocal.low));
  return MulAddOp::create(inner, op->getOperand(0), load(reciprocal.high), small);
}

/// Before: qc.quantize(%x, %scale)
/// After:  qc.quantize(qc.mul_add(%x, %high, qc.mul(%x, %low)), 1.0)
static void replaceDivision(QuantizeOp op, ImplicitLocOpBuilder &outer) {
  std::optional<double> scale = findScalar(op.getScale());
  if (op.getReciprocal() || !scale || !isBetween(*scale, 0x1p-60, 0x1p60))
    return;
  SplitReciprocal reciprocal(static_cast<float>(*scale));
  if (!reciprocal.roundsAlike())
    return;
  op.getInputMutable().assign(createQuotient(op, reciprocal, outer));
  OpBuilder inner(op);
  replaceOperand(op.getScaleMutable(), createScalar(inner, op.getLoc(), inner.getF32Type(), 1));
}

/// Attention divides its scores by a root. Within these limits only a quotient below 2^-86 can
/// change, and after a mask and the peak only a difference below 2^-32. Its exponential is 1.
///
/// Before: plan.softmax(qc.add(qc.div(%x, %divisor), %mask))
/// After:  plan.softmax(qc.add(qc.mul_add(%x, %high, qc.mul(%x, %low)), %mask))
static void replaceDivision(plan::SoftmaxOp op, ImplicitLocOpBuilder &outer,
                            std::map<float, bool> &isExact) {
  OpOperand *use = &op.getInputMutable();
  if (auto masking = use->get().getDefiningOp<AddOp>(); masking && masking->hasOneUse())
    use = &masking->getOpOperand(masking.getLhs().getDefiningOp<DivOp>() ? 0 : 1);
  auto division = use->get().getDefiningOp<DivOp>();
  std::optional<double> divisor = division ? findScalar(division.getRhs()) : std::nullopt;
  if (!divisor || !division->hasOneUse() || !isBetween(*divisor, 1, 0x1p10))
    return;
  SplitReciprocal reciprocal(static_cast<float>(*divisor));
  auto [known, isNew] = isExact.try_emplace(reciprocal.divisor);
  if (isNew)
    known->second = reciprocal.low >= 0x1p-40F && dividesExactly(reciprocal);
  if (known->second)
    replaceOperand(*use, createQuotient(division, reciprocal, outer));
}

/// PyTorch's attention replaces NaN with zero. If the zero point is the lowest value, both round to
/// that.
///
/// Before: qc.quantize(qc.select(qc.compare(ne, %x, %x), 0.0, %x), %scale, %lowest)
/// After:  qc.quantize(%x, %scale, %lowest)
static void keepNans(QuantizeOp op) {
  auto select = op.getInput().getDefiningOp<SelectOp>();
  auto isNan = select ? select->getOperand(0).getDefiningOp<CompareOp>() : nullptr;
  if (!isNan || isNan.getPredicate() != Predicate::NotEqual)
    return;
  Value x = select->getOperand(2);
  auto lowest = static_cast<double>(getIntegerRange(op.getType().getElementType()).first);
  if (isNan->getOperand(0) == x && isNan->getOperand(1) == x &&
      findScalar(select->getOperand(1)) == 0 && findScalar(op.getZeroPoint()) == lowest)
    replaceOperand(op.getInputMutable(), x);
}

namespace {

/// Bounds the magnitudes of a nest's values, but for float rounding. A value that may be NaN has
/// no finite bound.
class Magnitudes {
public:
  double of(Value value) {
    if (auto found = known.find(value); found != known.end())
      return found->second;
    double bound = getElementTypeOrSelf(value).isInteger(8) ? kByteSpan : compute(value);
    // A larger value may have overflowed, or may be an integer that has wrapped.
    return known[value] = bound <= INT32_MAX ? bound : HUGE_VAL;
  }

  /// The value that a quantize or a requantize goes on to round.
  double ofScaled(Operation *op) {
    double input = of(op->getOperand(0));
    if (isa<RequantizeOp>(op))
      return input * of(op->getOperand(1));
    std::optional<double> scale = evaluateScalar(op->getOperand(1));
    return scale ? input / std::abs(*scale) : HUGE_VAL;
  }

private:
  static double ofByteProducts(Value view, const Dim &terms) {
    Type element = Access::of(view).element;
    std::optional<int64_t> count = terms.getConstant();
    if (!count || !element.isInteger(8))
      return HUGE_VAL;
    return static_cast<double>(*count) * (isUnsigned(element) ? UINT8_MAX : -INT8_MIN) * kByteSpan;
  }

  double compute(Value value) {
    if (std::optional<Tensor> weights = findWeights(value)) {
      double largest = 0;
      bool isFinite = weights->allOf([&](double number) {
        largest = std::max(largest, std::abs(number));
        return std::isfinite(number);
      });
      return isFinite ? largest : HUGE_VAL;
    }
    Operation *op = value.getDefiningOp();
    auto operand = [&](unsigned position) { return of(op->getOperand(position)); };
    if (!getElementTypeOrSelf(value).isF32() && !getElementTypeOrSelf(value).isSignlessInteger(32))
      return HUGE_VAL;
    return TypeSwitch<Operation *, double>(op)
        .Case([&](ConstantOp) { return std::abs(*evaluateScalar(value)); })
        .Case([&](plan::TiledProductOp sum) {
          Dim depth = sum.getLength().getValue() * product(sum.getSegments().toDims());
          return sum.getPacked() || sum.getLhsZeroPoint() ? HUGE_VAL
                                                          : ofByteProducts(sum.getLhs(), depth);
        })
        .Case([&](plan::DepthwiseOp sum) {
          return ofByteProducts(sum.getInput(), product(sum.getWindow().toDims()));
        })
        .Case<AddOp, SubOp>([&](auto) { return operand(0) + operand(1); })
        .Case<MinOp, MaxOp>([&](auto) { return std::max(operand(0), operand(1)); })
        .Case([&](RoundOp) { return operand(0) + 1; })
        .Case<MulOp, RequantizeOp>([&](auto) { return operand(0) * operand(1); })
        .Case([&](MulAddOp) { return operand(0) * operand(1) + operand(2); })
        .Case([&](DequantizeOp) { return (operand(0) + operand(2)) * operand(1); })
        .Default(HUGE_VAL);
  }

  DenseMap<Value, double> known;
};

} // namespace

/// After a ReLU the zero point is the lowest value. That is so in many layers, which therefore
/// still share their kernel if it is a constant.
static void markIfFitsWords(Operation *op, Magnitudes &magnitudes) {
  // This leaves room for the zero point, and for the roundings on the way.
  constexpr double kLargest = 32000;
  if (llvm::all_of(op->getUsers(), llvm::IsaPred<DequantizeOp>) ||
      !(magnitudes.ofScaled(op) <= kLargest))
    return;
  OpBuilder builder(op);
  op->setAttr(plan::kFitsWordsAttr, builder.getUnitAttr());
  Value zeroPoint = op->getOperand(2);
  Type element = getElementTypeOrSelf(zeroPoint);
  auto lowest = static_cast<double>(getIntegerRange(element).first);
  if (findScalar(zeroPoint) != lowest)
    return;
  builder.setInsertionPointAfterValue(zeroPoint);
  zeroPoint.replaceAllUsesWith(createScalar(builder, op->getLoc(), element, lowest));
  eraseIfUnused(zeroPoint);
}

namespace {

struct SimplifyRounding final : qc::impl::SimplifyRoundingPassBase<SimplifyRounding> {
  void runOnOperation() override {
    const Target *target = getTargetOf(getOperation());
    if (!target)
      return signalPassFailure();
    std::map<float, bool> isExact;
    for (plan::NestOp nest : collectOps<plan::NestOp>(getOperation())) {
      Operation *parent = nest->getParentOp();
      ImplicitLocOpBuilder outer(nest.getLoc(),
                                 isa<plan::ChainOp, plan::LineChainOp>(parent) ? parent : nest);
      for (Operation &op : *nest.getBody()) {
        if (auto softmax = dyn_cast<plan::SoftmaxOp>(op))
          replaceDivision(softmax, outer, isExact);
        if (!isa<QuantizeOp, RequantizeOp>(op) ||
            !getElementTypeOrSelf(op.getResult(0)).isInteger(8))
          continue;
        if (auto quantize = dyn_cast<QuantizeOp>(op)) {
          keepNans(quantize);
          replaceDivision(quantize, outer);
        }
        // x86 narrows with saturation from 32 bits on, as fast as without.
        if (Magnitudes magnitudes; target->machine.architecture == Architecture::AArch64)
          markIfFitsWords(&op, magnitudes);
      }
    }
    eraseUnusedBuffers(getOperation());
  }
};

} // namespace
