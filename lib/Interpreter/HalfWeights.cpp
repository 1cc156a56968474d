#include "quantc/Interpreter/HalfWeights.h"

#include "quantc/Interpreter/Interpreter.h"
#include "quantc/Interpreter/MappedFiles.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qc;

bool qc::canReadHalves(OpOperand &use) {
  if (auto dense = dyn_cast<DenseOp>(use.getOwner()))
    return &use == &dense.getRhsMutable() && !dense.getInt16();
  if (auto indexed = dyn_cast<IndexedDenseOp>(use.getOwner()))
    return &use == &indexed.getRhsMutable();
  return isa<GatherOp>(use.getOwner());
}

bool qc::castsManyHalves(Operation *op) {
  auto halves =
      isa_and_present<CastOp>(op) ? op->getOperand(0).getDefiningOp<ConstantOp>() : nullptr;
  return halves && isHalf(halves.getType().getElementType()) &&
         halves.getType().getNumElements() >= kManyWeights &&
         getElementTypeOrSelf(op->getResult(0)).isF32();
}

bool qc::isWidening(Operation *op) {
  return castsManyHalves(op) && llvm::all_of(op->getUses(), canReadHalves);
}

Value qc::createWeights(Operation *user, const Tensor &weights) {
  auto builder = OpBuilder::atBlockBegin(&user->getParentOfType<func::FuncOp>().front());
  Value constant = ConstantOp::create(builder, user->getLoc(), weights.toAttr("weights"));
  return builder.createOrFold<CastOp>(user->getLoc(), constant, builder.getF32Type());
}

std::optional<Tensor> qc::evaluateWeights(Value value) {
  Operation *op = value.getDefiningOp();
  return evaluateConstant(castsManyHalves(op) ? op->getOperand(0) : value);
}

Tensor qc::widenHalves(const Tensor &tensor) {
  if (!isHalf(tensor.getElementType()))
    return tensor;
  return widenFloats(tensor, cast<FloatType>(tensor.getElementType()).getFloatSemantics());
}

static std::optional<uint16_t> toExactBFloat(float value) {
  auto bits = llvm::bit_cast<uint32_t>(value);
  return bits % (1 << 16) == 0 && !std::isnan(value) ? std::optional<uint16_t>(bits >> 16)
                                                     : std::nullopt;
}

static std::optional<uint16_t> toExactHalf(float value) {
  constexpr uint32_t kDroppedBits = 13, kBiasDifference = (127 - 15) << 10;
  constexpr float kLargest = 65504, kLeastNormal = 0x1p-14F, kSubnormalsInOne = 0x1p24F;
  float magnitude = std::fabs(value);
  auto bits = llvm::bit_cast<uint32_t>(magnitude);
  uint32_t sign = std::signbit(value) ? 1 << 15 : 0;
  if (magnitude < kLeastNormal) {
    float steps = magnitude * kSubnormalsInOne;
    auto code = static_cast<uint32_t>(steps);
    return static_cast<float>(code) == steps ? std::optional<uint16_t>(sign | code) : std::nullopt;
  }
  if (magnitude <= kLargest && bits % (1 << kDroppedBits) == 0)
    return sign | ((bits >> kDroppedBits) - kBiasDifference);
  return std::nullopt;
}

template <typename Convert>
static std::optional<Tensor> narrowTo(Type half, const Tensor &floats, Convert convert) {
  Tensor halves(half, floats.getShape());
  char *to = halves.getMutableBytes().data();
  for (int64_t i : llvm::seq(floats.size())) {
    std::optional<uint16_t> bits = convert(floats.getFloat(i));
    if (!bits)
      return std::nullopt;
    std::memcpy(to + i * sizeof *bits, &*bits, sizeof *bits);
  }
  return halves;
}

Tensor qc::narrowIfExact(const Tensor &tensor, int64_t fewest) {
  if (tensor.size() < fewest || !tensor.getElementType().isF32())
    return tensor;
  Builder builder(tensor.getElementType().getContext());
  std::optional<Tensor> halves = narrowTo(builder.getF16Type(), tensor, toExactHalf);
  return halves ? *halves : narrowTo(builder.getBF16Type(), tensor, toExactBFloat).value_or(tensor);
}

Tensor qc::readRows(const Tensor &weights, int64_t first, int64_t count) {
  SmallVector<int64_t> shape(weights.getShape());
  int64_t rows = std::exchange(shape.front(), count);
  const char *start = weights.getBytes().data() + llvm::size(weights.getBytes()) / rows * first;
  return widenHalves({weights.getElementType(), shape, {std::shared_ptr<void>(), start}});
}

int64_t qc::countWeights(const Tensor &weights, function_ref<bool(float)> predicate) {
  constexpr int64_t kPiece = 1 << 14;
  Tensor list = weights.reshape(weights.size());
  int64_t count = 0;
  for (int64_t first = 0; first < list.size(); first += kPiece) {
    Tensor piece = readRows(list, first, std::min(kPiece, list.size() - first));
    for (int64_t i : llvm::seq(piece.size()))
      count += predicate(piece.getFloat(i));
  }
  releaseMappedPages();
  return count;
}

bool qc::areSameWeights(const Tensor &a, const Tensor &b) {
  if (a.getElementType() != b.getElementType() || a.getShape() != b.getShape())
    return false;
  return a.getBytes().data() == b.getBytes().data() || a.getBytes() == b.getBytes();
}
