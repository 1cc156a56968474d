// Follows one key from the scores to the weights. With `past = key + window + some more` the key is
// older than the window of each new token, and its weight must then fold to zero.

#include "quantc/Analysis/SlidingWindows.h"

#include "HiddenScores.h"
#include "quantc/Dialect/Generation.h"
#include "quantc/Interpreter/Functions.h"
#include "quantc/Interpreter/Interpreter.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::causality;

/// Whether a score or a weight is multiplied by what a cache holds for its key. Such a scale is a
/// part of the key or the value, and so is no mask.
static bool isStoredScale(OpOperand &use) {
  Value source = use.get();
  while (auto view = source.getDefiningOp<ViewOpInterface>())
    source = view.getInput();
  return isa<MulOp>(use.getOwner()) && source.getDefiningOp<CacheReadOp>();
}

namespace {

class WindowProof {
public:
  explicit WindowProof(PositionFormulas &formulas) : formulas(formulas) {}

  /// Whether the value comes from a product of queries and keys, and has all keys on its last axis.
  bool hasScores(Value value) {
    Operation *op = value.getDefiningOp();
    if (!op || getRank(value) < 2 || formulas.getSizes(value).back() != formulas.total)
      return false;
    if (auto known = scores.find(value); known != scores.end())
      return known->second;
    Value source = findSource(op);
    bool result = isa<BatchMatmulOp>(op) || (source && hasScores(source)) ||
                  (op->hasTrait<Pointwise>() &&
                   llvm::any_of(op->getOperands(), [&](Value x) { return hasScores(x); }));
    return scores[value] = result;
  }

  bool hidesOlderKeys(Value weights, int64_t window) {
    Dim key = Dim::symbol("some key");
    softmaxSeesKey = false;
    return follow(weights, {key + window + past, count}, key) == 0 && !softmaxSeesKey;
  }

  /// If all of a query's keys were hidden, a softmax would weigh them alike, old ones too.
  bool showsOwnKey(Value weights) {
    areMasksKnown = true;
    return follow(weights, {past, count}, past + query) != 0 && areMasksKnown;
  }

private:
  /// The softmax, if the op drops the weights of attention sinks that were put before the scores.
  SoftmaxOp findSoftmaxWithSinks(Operation *op) const {
    auto slice = dyn_cast<SliceOp>(op);
    auto softmax = slice ? slice.getInput().getDefiningOp<SoftmaxOp>() : nullptr;
    auto concat = softmax ? softmax.getInput().getDefiningOp<ConcatOp>() : nullptr;
    bool matches = concat && concat.getInputs().size() == 2 && slice.getStep() == 1 &&
                   concat.getAxis() == getRank(concat) - 1 && slice.getAxis() == concat.getAxis() &&
                   slice.getStart().getValue() == getDims(concat.getInputs().front()).back();
    return matches ? softmax : nullptr;
  }

  /// The scores that a softmax or a view reads. Null for any other op.
  Value findSource(Operation *op) const {
    if (SoftmaxOp softmax = findSoftmaxWithSinks(op))
      return softmax.getInput().getDefiningOp()->getOperand(1);
    std::optional<AxisMap> map = isa<ViewOpInterface>(op) ? findAxisMap(op) : std::nullopt;
    bool keepsKeys = map && map->getOperandAxis(0, getRank(op->getResult(0)) - 1) ==
                                getRank(op->getOperand(0)) - 1;
    return keepsKeys || isa<SoftmaxOp>(op) ? op->getOperand(0) : Value();
  }

  /// The index of any element at `key`. Its row counts the queries, perhaps once for each of a
  /// group of heads.
  std::optional<Index> makeIndex(Value value, const Dim &key) const {
    Dims sizes = formulas.getSizes(value);
    Index index;
    for (auto [axis, size] : llvm::enumerate(ArrayRef(sizes).drop_back(2)))
      index.push_back({{size == 1 ? 0 : Dim::symbol("axis " + std::to_string(axis)), size}});
    std::optional<Dim> members = sizes.end()[-2].divideExactly(formulas.count);
    if (!members)
      return std::nullopt;
    index.push_back(
        {{*members == 1 ? 0 : Dim::symbol("member"), *members}, {query, formulas.count}});
    index.push_back({{key, formulas.total}});
    return index;
  }

  MaybeNumber follow(Value value, const PositionFormulas::Run &run, const Dim &key) {
    auto [entry, isNew] = followed.try_emplace({value.getAsOpaquePointer(), run.past});
    if (!isNew)
      return entry->second;
    Operation *op = value.getDefiningOp();
    if (Value source = findSource(op)) {
      MaybeNumber number = follow(source, run, key);
      if (!isa<SoftmaxOp>(op) && !findSoftmaxWithSinks(op))
        return entry->second = number;
      softmaxSeesKey |= !isHidden(number);
      return entry->second = isHidden(number) ? 0 : MaybeNumber();
    }
    if (isa<BatchMatmulOp>(op))
      return std::nullopt;
    std::optional<Index> index = makeIndex(value, key);
    SmallVector<MaybeNumber> operands;
    for (OpOperand &use : op->getOpOperands()) {
      if (hasScores(use.get())) {
        operands.push_back(follow(use.get(), run, key));
        continue;
      }
      operands.push_back(index ? formulas.evaluate(use, *index, run).constant
                               : evaluateScalar(use.get()));
      areMasksKnown &= operands.back().has_value() || isStoredScale(use);
    }
    return entry->second = foldMasked(op, operands);
  }

  PositionFormulas &formulas;
  DenseMap<Value, bool> scores;
  std::map<std::pair<void *, Dim>, MaybeNumber> followed;
  /// What `follow` has met on its way.
  bool areMasksKnown = true, softmaxSeesKey = false;
  /// Free symbols, which stand for any query in any run.
  const Dim past = Dim::symbol("some past"), query = Dim::symbol("some query"),
            count = query + 1 + Dim::symbol("following");
};

} // namespace

std::optional<int64_t> qc::findWindow(BatchMatmulOp attention, PositionFormulas &formulas) {
  int64_t longest = TokenCounts::of(attention->getParentOfType<func::FuncOp>()).context - kLanes;
  WindowProof proof(formulas);
  Value weights = attention.getLhs();
  if (longest < 1 || attention->getNumOperands() != 2 || !proof.hasScores(weights) ||
      !proof.hidesOlderKeys(weights, longest) || !proof.showsOwnKey(weights))
    return std::nullopt;
  return *llvm::partition_point(llvm::seq_inclusive<int64_t>(1, longest), [&](int64_t window) {
    return !proof.hidesOlderKeys(weights, window);
  });
}

Dim qc::countSlicedKeys(func::FuncOp generator, int64_t window) {
  Dim older = Dim::max(TokenCounts::of(generator).past + 1 - window, 0);
  return Dim::floorDiv(older, kLanes) * kLanes;
}

void qc::restoreSlicedKeys(func::FuncOp generator) {
  auto windows = dyn_cast_if_present<DenseI64ArrayAttr>(generator->removeAttr(kWindowsAttr));
  for (int64_t window : windows ? windows.asArrayRef() : ArrayRef<int64_t>()) {
    Dim sliced = countSlicedKeys(generator, window);
    sliced.walk([&](const Dim::Atom &atom) {
      if (Dim(atom) * kLanes == sliced)
        substituteAtom(generator, atom, 0);
    });
  }
}
