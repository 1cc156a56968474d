#include "Compare/Matching.h"

#include "Support/Distance.h"
#include "Support/ModelCopy.h"
#include "quantc/Analysis/ValueKinds.h"
#include "quantc/Interpreter/BlockWeights.h"

#include "llvm/ADT/BitVector.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

static constexpr int64_t kSampledElements = 2048;
/// The share of signs in which matching weights must agree. Unrelated ones agree in half.
static constexpr double kMinAgreement = 0.85;
/// Values that are further apart than this say nothing about whether they belong together.
static constexpr double kUnrelatedDistance = 0.7;

/// Follows a result through its scale, bias, clamp and rounding, which quantizers merge and
/// reorder. Null if it never becomes a real value.
static Value findLayerOutput(Value value, const DenseMap<Value, ValueKind> &kinds) {
  bool isScaled = getElementTypeOrSelf(value).isF32();
  Value output = isScaled ? value : Value();
  while (value.hasOneUse()) {
    Operation *user = *value.user_begin();
    if (user->getBlock() != value.getParentBlock())
      break;
    bool scales = !isScaled && isa<MulOp, DequantizeOp, RequantizeOp>(user);
    bool isFixed = llvm::all_of(user->getOperands(), [&](Value operand) {
      return operand == value || kinds.at(operand) == ValueKind::Constant;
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
      output = value;
  }
  return output;
}

/// Returns positions that are evenly spaced, but shifted so as not to fall in one matrix column.
static SmallVector<int64_t> samplePositions(int64_t size) {
  int64_t count = std::min(size, kSampledElements);
  return llvm::map_to_vector(llvm::seq(count), [&](int64_t i) {
    return count == size ? i : (i * size / count + i) % size;
  });
}

/// Returns a subset of the weights, each minus its zero point. Empty if they are not constant.
static std::vector<double> sampleWeights(ProductOpInterface product) {
  std::optional<Tensor> weights = isa<BatchMatmulOp>(product.getOperation())
                                      ? std::nullopt
                                      : evaluateConstant(product.getRhs());
  std::optional<Tensor> zeroPoints =
      product.getRhsZeroPoint() ? evaluateConstant(product.getRhsZeroPoint()) : std::nullopt;
  std::vector<double> sampled;
  int64_t size = weights ? weights->size() : 0;
  for (int64_t index : samplePositions(size))
    sampled.push_back(weights->getNumber(index) -
                      (zeroPoints ? zeroPoints->getNumber(index * zeroPoints->size() / size) : 0));
  return sampled;
}

/// Returns the same subset of block-quantized weights, in the order of the float matrix.
static std::vector<double> sampleWeights(BlockDenseOp product) {
  SmallVector<Tensor> operands(1);
  for (Value operand : product.getOperands().drop_front()) {
    std::optional<Tensor> constant = evaluateConstant(operand);
    if (!constant)
      return {};
    operands.push_back(*constant);
  }
  BlockReader reader(product, operands);
  int64_t depth = *getDims(product.getLhs()).back().getConstant();
  std::vector<double> sampled;
  for (int64_t index : samplePositions(*getDims(product).back().getConstant() * depth))
    sampled.push_back(reader.getWeight(index / depth, index % depth));
  return sampled;
}

namespace {

/// A product, softmax, layer norm or residual sum.
struct Candidate {
  bool hasSameForm(const Candidate &other) const {
    // A quantizer may replace the op of a layer with weights, by `qc.block_dense` or by im2col.
    return (!weights.empty() ||
            op->getName().getStringRef() == other.op->getName().getStringRef()) &&
           elements == other.elements && weights.size() == other.weights.size();
  }

  Operation *op;
  Value output;
  int64_t elements;
  std::vector<double> weights;
  /// The positions, in its own list, of the candidates that it depends on.
  llvm::BitVector dependencies = {};
  /// The position of its partner in the other list.
  std::optional<size_t> partner = {};
  /// The products with weights that it depends on, by their positions in the quantized model's
  /// list.
  llvm::BitVector pairedProducts = {};
  /// A subset of the values of `output`. Empty until siblings have to be told apart.
  std::vector<double> values = {};
};

} // namespace

static std::vector<Candidate> findCandidates(func::FuncOp function, ArrayRef<Tensor> sample) {
  DenseMap<Value, ValueKind> kinds = classifyValues(function);
  SymbolValues sizes = guessSizes(function);
  for (const auto &[name, source] : getSymbolSources(function))
    sizes[name] = sample[source.input].getShape()[source.axis];
  for (const auto &[name, given] : getBroadcastSymbols(function))
    sizes[name] = evaluateDim(Dim::broadcast(given), sizes);
  auto isResidualSum = [&](Operation *op) {
    return isa<AddOp>(op) && getRank(op->getResult(0)) > 1 &&
           llvm::all_of(op->getOperands(), [&](Value operand) {
             return kinds.at(operand) == ValueKind::Data && getElementTypeOrSelf(operand).isF32() &&
                    operand.getType() == op->getResult(0).getType();
           });
  };
  std::vector<Candidate> candidates;
  for (Operation *op : collectOps<Operation *>(function)) {
    Value output;
    if (isa<ProductOpInterface, BlockDenseOp>(op) || isResidualSum(op))
      output = findLayerOutput(op->getResult(0), kinds);
    else if (isa<SoftmaxOp, LayerNormOp>(op))
      output = op->getResult(0);
    if (!output || kinds.at(output) != ValueKind::Data || !canExpose(output))
      continue;
    candidates.push_back({op, output, evaluateDim(qc::product(getDims(output)), sizes), {}});
    if (auto product = dyn_cast<ProductOpInterface>(op))
      candidates.back().weights = sampleWeights(product);
    else if (auto blocks = dyn_cast<BlockDenseOp>(op))
      candidates.back().weights = sampleWeights(blocks);
  }
  return candidates;
}

/// Returns the share of weights whose signs agree. Zeros are skipped, since a coarse grid rounds
/// many weights to zero.
static double getAgreement(const Candidate &a, const Candidate &b) {
  // Start from a prior of one half, so that a handful of signs cannot decide.
  double agreeing = 1, signs = 2;
  for (auto [first, second] : llvm::zip(a.weights, b.weights)) {
    agreeing += first * second > 0;
    signs += first * second != 0;
  }
  return agreeing / signs;
}

static void findDependencies(func::FuncOp function, MutableArrayRef<Candidate> candidates) {
  DenseMap<Value, llvm::BitVector> dependencies;
  size_t next = 0;
  function.getBody().walk([&](Operation *op) {
    llvm::BitVector bits(candidates.size());
    for (Value operand : op->getOperands())
      bits |= dependencies[operand];
    for (Region &region : op->getRegions())
      for (Value yielded : region.front().getTerminator()->getOperands())
        bits |= dependencies[yielded];
    if (next < candidates.size() && candidates[next].op == op) {
      candidates[next].dependencies = bits;
      bits.set(next++);
    }
    for (Value result : op->getResults())
      dependencies[result] = bits;
  });
}

/// The positions of the unpaired candidates that are accepted, less those that depend on another of
/// them. A quantizer can reorder these siblings, but never a candidate and one that it depends on.
static SmallVector<size_t> findSiblings(ArrayRef<Candidate> candidates,
                                        function_ref<bool(const Candidate &)> accept) {
  SmallVector<size_t> siblings;
  llvm::BitVector found(candidates.size());
  for (auto [index, candidate] : llvm::enumerate(candidates)) {
    if (!candidate.partner && !candidate.dependencies.anyCommon(found) && accept(candidate)) {
      siblings.push_back(index);
      found.set(index);
    }
  }
  return siblings;
}

static double getDistance(const Candidate &ours, const Candidate &theirs) {
  // The sizes differ if only one of the two is in a branch that was taken.
  if (ours.values.size() != theirs.values.size())
    return kUnrelatedDistance;
  Distance distance;
  for (auto [actual, expected] : llvm::zip(ours.values, theirs.values))
    if (std::fabs(expected) < kMaskMagnitude)
      distance.add(actual, expected);
  return std::min(distance.get(), kUnrelatedDistance);
}

namespace {

class Matcher {
public:
  Matcher(func::FuncOp quantized, func::FuncOp reference, ArrayRef<Tensor> sample,
          ModelRunner &runner)
      : quantized(quantized), reference(reference), sample(sample), runner(runner),
        ours(findCandidates(quantized, sample)), theirs(findCandidates(reference, sample)) {
    findDependencies(quantized, ours);
    findDependencies(reference, theirs);
  }

  /// Pairs the products with weights first, and then the rest by the products that they depend on.
  FailureOr<LayerMatching> run() {
    if (failed(pairAll([](const Candidate &a, const Candidate &b) {
          return !a.weights.empty() && a.hasSameForm(b) && getAgreement(a, b) > kMinAgreement;
        })))
      return failure();
    notePairedProducts();
    if (failed(pairAll([](const Candidate &a, const Candidate &b) {
          return a.weights.empty() && a.hasSameForm(b) && a.pairedProducts == b.pairedProducts;
        })))
      return failure();

    LayerMatching matching;
    for (const Candidate &candidate : ours) {
      if (candidate.partner)
        matching.matched.push_back(
            {getNodeName(candidate.op), candidate.output, theirs[*candidate.partner].output});
      else if (isa<ProductOpInterface, BlockDenseOp>(candidate.op))
        matching.unmatchedProducts.push_back(getNodeName(candidate.op));
    }
    return matching;
  }

private:
  using MatchPredicate = function_ref<bool(const Candidate &, const Candidate &)>;

  LogicalResult pairAll(MatchPredicate areAlike) {
    for (const Candidate &candidate : ours) {
      // Each round pairs at least one sibling, though perhaps not this one.
      while (!candidate.partner) {
        SmallVector<size_t> originals =
            findSiblings(theirs, [&](const Candidate &each) { return areAlike(candidate, each); });
        if (originals.empty())
          break;
        const Candidate &first = theirs[originals.front()];
        SmallVector<size_t> siblings =
            findSiblings(ours, [&](const Candidate &each) { return areAlike(each, first); });
        if (siblings.size() * originals.size() > 1 && failed(recordValues()))
          return failure();
        pairNearest(siblings, originals, areAlike);
      }
    }
    return success();
  }

  /// Pairs those with the nearest values first, so that a broken layer gets the partner that its
  /// correct siblings leave. Ties are decided by the weights, and then by the order.
  void pairNearest(ArrayRef<size_t> siblings, ArrayRef<size_t> originals, MatchPredicate areAlike) {
    std::vector<std::tuple<double, double, size_t, size_t>> choices;
    for (size_t sibling : siblings)
      for (size_t original : originals)
        if (const Candidate &a = ours[sibling], &b = theirs[original]; areAlike(a, b))
          choices.emplace_back(getDistance(a, b), -getAgreement(a, b), sibling, original);
    llvm::sort(choices);
    for (auto [distance, disagreement, sibling, original] : choices) {
      if (!ours[sibling].partner && !theirs[original].partner) {
        ours[sibling].partner = original;
        theirs[original].partner = sibling;
      }
    }
  }

  void notePairedProducts() {
    for (std::vector<Candidate> *list : {&ours, &theirs}) {
      for (Candidate &candidate : *list) {
        candidate.pairedProducts.resize(ours.size());
        for (size_t index : candidate.dependencies.set_bits())
          if (std::optional<size_t> partner = (*list)[index].partner)
            candidate.pairedProducts.set(list == &ours ? index : *partner);
      }
    }
  }

  /// Runs both models, unless that has been done.
  LogicalResult recordValues() {
    if (std::exchange(hasValues, true))
      return success();
    for (auto [function, list] : {std::pair(quantized, &ours), std::pair(reference, &theirs)}) {
      auto outputs = llvm::map_to_vector(*list, [](const Candidate &each) { return each.output; });
      FailureOr<ModelRunner::Program> program = compileProbe(function, outputs, runner);
      if (failed(program))
        return failure();
      FailureOr<Tensors> tensors = (*program)(sample);
      if (failed(tensors))
        return failure();
      for (auto [candidate, tensor] : llvm::zip(*list, *tensors))
        for (int64_t index : samplePositions(tensor.size()))
          candidate.values.push_back(tensor.getNumber(index));
    }
    return success();
  }

  func::FuncOp quantized, reference;
  ArrayRef<Tensor> sample;
  ModelRunner &runner;
  std::vector<Candidate> ours, theirs;
  bool hasValues = false;
};

} // namespace

FailureOr<LayerMatching> quantizer::matchLayers(func::FuncOp quantized, func::FuncOp reference,
                                                ArrayRef<Tensor> sample, ModelRunner &runner) {
  return Matcher(quantized, reference, sample, runner).run();
}
