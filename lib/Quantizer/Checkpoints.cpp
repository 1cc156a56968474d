#include "Checkpoints.h"

#include "Origins.h"
#include "llvm/ADT/BitVector.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

static constexpr int64_t kSampledWeights = 2048;
/// Unrelated weights agree in half of their signs.
static constexpr double kMinAgreement = 0.85;

/// Follows a result through its scale, bias, clamp and rounding, which quantizers merge and
/// reorder. Null if it never becomes a real value.
static Value findEnd(Value value, const DenseMap<Value, Origin> &origins) {
  bool isScaled = getElementTypeOrSelf(value).isF32();
  Value end = isScaled ? value : Value();
  while (value.hasOneUse()) {
    Operation *user = *value.user_begin();
    bool scales = !isScaled && isa<MulOp, DequantizeOp, RequantizeOp>(user);
    bool isFixed = llvm::all_of(user->getOperands(), [&](Value operand) {
      return operand == value || origins.at(operand) == Origin::Constant;
    });
    // Exporters differ in where they put a lone factor, such as that of attention's scores.
    bool isPerChannel = llvm::all_of(user->getOperands(),
                                     [](Value operand) { return product(getDims(operand)) != 1; });
    bool follows =
        isa<AddOp, SubOp, MinOp, MaxOp, BiasAddOp, QuantizeOp, DequantizeOp, ReshapeOp>(user) ||
        (isPerChannel && isa<MulOp, DivOp>(user)) || (!isScaled && isa<CastOp>(user));
    if (!scales && !(follows && isFixed))
      break;
    isScaled |= scales;
    value = user->getResult(0);
    if (isScaled && getElementTypeOrSelf(value).isF32())
      end = value;
  }
  return end;
}

/// Evenly spaced weights, each less its zero point. Empty if they are not constant.
static std::vector<double> sampleWeights(const Product &product) {
  std::optional<Tensor> weights =
      isa<BatchMatmulOp>(product.op) ? std::nullopt : evaluateConstant(product.rhs);
  std::optional<Tensor> zeroPoints =
      product.rhsZeroPoint ? evaluateConstant(product.rhsZeroPoint) : std::nullopt;
  std::vector<double> sampled;
  int64_t size = weights ? weights->size() : 0, count = std::min(size, kSampledWeights);
  for (int64_t i : llvm::seq(count)) {
    int64_t index = (i * size / count + i) % size;
    sampled.push_back(weights->getNumber(index) -
                      (zeroPoints ? zeroPoints->getNumber(index * zeroPoints->size() / size) : 0));
  }
  return sampled;
}

namespace {

/// A product, softmax, layer norm or residual sum.
struct Candidate {
  bool hasSameForm(const Candidate &other) const {
    return op->getName().getStringRef() == other.op->getName().getStringRef() &&
           elements == other.elements && weights.size() == other.weights.size();
  }

  Operation *op;
  Value end;
  int64_t elements;
  std::vector<double> weights;
  /// The place of its pair in the list of the quantized model.
  std::optional<size_t> pair = {};
  /// The pairs of products with weights that it depends on.
  llvm::BitVector ancestors = {};
};

} // namespace

static std::vector<Candidate> findCandidates(func::FuncOp function, ArrayRef<Tensor> sample) {
  DenseMap<Value, Origin> origins = findOrigins(function);
  SymbolValues sizes;
  for (const auto &[name, source] : getSymbolSources(function))
    sizes[name] = sample[source.input].getShape()[source.axis];
  auto isResidualSum = [&](Operation *op) {
    return isa<AddOp>(op) && getRank(op->getResult(0)) > 1 &&
           llvm::all_of(op->getOperands(), [&](Value operand) {
             return origins.at(operand) == Origin::Signal &&
                    getElementTypeOrSelf(operand).isF32() &&
                    operand.getType() == op->getResult(0).getType();
           });
  };
  std::vector<Candidate> candidates;
  for (Operation &op : function.front()) {
    std::optional<Product> product = Product::match(&op);
    Value end;
    if (product || isResidualSum(&op))
      end = findEnd(op.getResult(0), origins);
    else if (isa<SoftmaxOp, LayerNormOp>(op))
      end = op.getResult(0);
    if (end && origins.at(end) == Origin::Signal)
      candidates.push_back({&op, end, evaluateDim(qc::product(getDims(end)), sizes),
                            product ? sampleWeights(*product) : std::vector<double>()});
  }
  return candidates;
}

/// A coarse grid rounds many weights to zero, which has no sign.
static double getAgreement(const Candidate &a, const Candidate &b) {
  // Doubt keeps a handful of signs from deciding.
  double agreeing = 1, signs = 2;
  for (auto [first, second] : llvm::zip(a.weights, b.weights)) {
    agreeing += first * second > 0;
    signs += first * second != 0;
  }
  return agreeing / signs;
}

static void findAncestors(func::FuncOp function, MutableArrayRef<Candidate> candidates,
                          size_t pairs) {
  DenseMap<Value, llvm::BitVector> ancestors;
  for (Operation &op : function.front()) {
    llvm::BitVector bits(pairs);
    for (Value operand : op.getOperands())
      bits |= ancestors[operand];
    if (!candidates.empty() && candidates.front().op == &op) {
      Candidate &candidate = candidates.consume_front();
      candidate.ancestors = bits;
      if (candidate.pair)
        bits.set(*candidate.pair);
    }
    for (Value result : op.getResults())
      ancestors[result] = bits;
  }
}

Checkpoints quantizer::matchCheckpoints(func::FuncOp quantized, func::FuncOp reference,
                                        ArrayRef<Tensor> sample) {
  std::vector<Candidate> ours = findCandidates(quantized, sample);
  std::vector<Candidate> theirs = findCandidates(reference, sample);
  std::vector<Value> partners(ours.size());
  // Among equals, such as the uses of shared weights, the order decides.
  auto pairUp = [&](bool haveWeights,
                    function_ref<double(const Candidate &, const Candidate &)> rate) {
    for (auto [index, candidate] : llvm::enumerate(ours)) {
      Candidate *best = nullptr;
      double bestRating = kMinAgreement;
      for (Candidate &other : theirs) {
        if (other.pair || other.weights.empty() == haveWeights || !other.hasSameForm(candidate))
          continue;
        if (double rating = rate(candidate, other); rating > bestRating)
          std::tie(best, bestRating) = std::pair(&other, rating);
      }
      if (best) {
        best->pair = candidate.pair = index;
        partners[index] = best->end;
      }
    }
  };
  pairUp(/*haveWeights=*/true, getAgreement);
  findAncestors(quantized, ours, ours.size());
  findAncestors(reference, theirs, ours.size());
  pairUp(/*haveWeights=*/false,
         [](const Candidate &a, const Candidate &b) { return a.ancestors == b.ancestors; });

  Checkpoints checkpoints;
  for (auto [candidate, partner] : llvm::zip(ours, partners)) {
    if (partner)
      checkpoints.matched.push_back({getNodeName(candidate.op), candidate.end, partner});
    else if (Product::match(candidate.op))
      checkpoints.unmatchedProducts.push_back(getNodeName(candidate.op));
  }
  return checkpoints;
}
