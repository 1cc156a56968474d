#include "Plan.h"
#include "quantc/Transforms/Rewriting.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

/// What is added to an 8-bit value to bring it into the range of another type.
static int64_t getShift(Type from, Type to) {
  return to.isInteger(8) ? getIntegerRange(to).first - getIntegerRange(from).first : 0;
}

/// The matrices that a right operand repeats along its batch axes.
static Value withoutRepeats(Value rhs) {
  auto repeat = rhs.getDefiningOp<BroadcastOp>();
  bool keepsMatrices = repeat && getRank(repeat.getInput()) == getRank(rhs) &&
                       ArrayRef<Dim>(getDims(repeat.getInput())).take_back(2) ==
                           ArrayRef<Dim>(getDims(rhs)).take_back(2);
  return keepsMatrices ? repeat.getInput() : rhs;
}

/// Whether no pair of products with unsigned bytes can leave 16 bits.
static bool pairsFitWords(const Product &product) {
  std::optional<Tensor> weights = evaluateConstant(withoutRepeats(product.rhs));
  if (!weights)
    return false;
  int64_t shift = getShift(weights->getElementType(), Builder(product.op).getI8Type());
  int64_t stride = weights->getStrides()[product.getRhsDepthAxis()];
  int64_t depth = weights->getShape()[product.getRhsDepthAxis()];
  // The rows of a convolution are paired anew from the start of each run.
  auto merge = product.lhs.getDefiningOp<ReshapeOp>();
  bool mayHaveOddRuns = merge && getRank(merge.getInput()) > getRank(merge) &&
                        !getDims(merge.getInput()).back().divideExactly(2);
  for (int64_t matrix = 0; matrix < weights->size(); matrix += depth * stride)
    for (int64_t k = 0; k + 1 < depth; k += mayHaveOddRuns ? 1 : 2)
      for (int64_t i = matrix + k * stride; i < matrix + (k + 1) * stride; ++i)
        if (std::abs(weights->getInt(i) + weights->getInt(i + stride) + 2 * shift) > 128)
          return false;
  return true;
}

namespace {

class Legalizer {
public:
  Legalizer(func::FuncOp function, const Target &target)
      : rewriter(function.getContext()), target(target) {}

  void legalize(Operation *op);

private:
  Value recode(Value value, Type to);
  Value convertOperand(Value operand, Type to);
  Value convertZeroPoint(Location loc, Value zeroPoint, int64_t shift, Type to);
  Value sumAlong(Location loc, Value operand, int64_t axis, Type element);

  IRRewriter rewriter;
  const Target &target;
  /// Maps a value that was converted back to what it was converted from.
  DenseMap<Value, Value> stored;
};

} // namespace

/// Between signed and unsigned bytes this adds or subtracts 128; otherwise it keeps the value.
Value Legalizer::recode(Value value, Type to) {
  Location loc = value.getLoc();
  Type from = getElementTypeOrSelf(value);
  if (from.isInteger(8) && to.isInteger(8))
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
  if (producer && isView(producer)) {
    Value source = convertOperand(producer->getOperand(0), to);
    return cloneMovement(rewriter, producer, source);
  }

  if (auto pad = dyn_cast_if_present<PadOp>(producer)) {
    Value source = convertOperand(pad.getInput(), to);
    return PadOp::create(rewriter, pad.getLoc(), source, recode(pad.getFill(), to),
                         pad.getBefore().toDims(), pad.getAfter());
  }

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

Value Legalizer::sumAlong(Location loc, Value operand, int64_t axis, Type element) {
  return SumOp::create(rewriter, loc, CastOp::create(rewriter, loc, operand, element), axis);
}

/// sum((a - za) * (b - zb)) = sum(a * b) - za * (sum(b) - depth * zb) - zb * sum(a). The terms may
/// wrap, since the total is right modulo the result's width.
void Legalizer::legalize(Operation *op) {
  std::optional<Product> product = Product::match(op);
  if (!product || !product->isInteger())
    return;
  const Dot &dot = *llvm::find_if(target.integerDots, [&](const Dot &candidate) {
    return !candidate.saturatesPairs || pairsFitWords(*product);
  });
  Location loc = op->getLoc();
  Type lhsType = dot.getLhsType(op->getContext()), rhsType = rewriter.getI8Type();
  Type element = getElementTypeOrSelf(product->getResult());
  int64_t lhsShift = getShift(getElementTypeOrSelf(product->lhs), lhsType);
  int64_t rhsShift = getShift(getElementTypeOrSelf(product->rhs), rhsType);

  rewriter.setInsertionPoint(op);
  Value lhsZero = convertZeroPoint(loc, product->lhsZeroPoint, lhsShift, element);
  Value rhsZero = convertZeroPoint(loc, product->rhsZeroPoint, rhsShift, element);
  Value lhs = convertOperand(op->getOperand(0), lhsType);
  Value rhs = convertOperand(op->getOperand(1), rhsType);

  SmallVector<Value> corrections;
  if (!isZero(lhsZero)) {
    Value sums = sumAlong(loc, withoutRepeats(rhs), product->getRhsDepthAxis(), element);
    if (isa<DenseOp>(op))
      sums = ReshapeOp::create(rewriter, loc, sums, getDims(rhs).front());
    if (!isZero(rhsZero)) {
      Value depth = SizesOp::create(rewriter, loc, RankedTensorType::get({}, element),
                                    DimsAttr::fromDims(op->getContext(), product->getDepth()));
      sums = SubOp::create(rewriter, loc, sums, MulOp::create(rewriter, loc, depth, rhsZero));
    }
    corrections.push_back(MulOp::create(rewriter, loc, sums, lhsZero));
  }
  if (!isZero(rhsZero))
    corrections.push_back(
        MulOp::create(rewriter, loc, sumAlong(loc, lhs, getRank(lhs) - 1, element), rhsZero));

  Value result = product->rebuild(rewriter, lhs, rhs, element);
  for (Value correction : corrections)
    result = SubOp::create(rewriter, loc, result, correction);
  rewriter.replaceOp(op, result);
}

void codegen::legalizeProducts(func::FuncOp function, const Target &target) {
  Legalizer legalizer(function, target);
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(function.front())))
    legalizer.legalize(op);
}
