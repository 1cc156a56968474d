#include "WideningPlan.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::qc;

SizeSet qc::getSymbolicSizes(Value value) {
  SizeSet symbols;
  for (const Dim &size : getDims(value))
    if (size.getSymbol())
      symbols.insert(size);
  return symbols;
}

SmallVector<OpOperand *> qc::getOperandsAndCaptures(Operation *op) {
  auto uses = llvm::to_vector(llvm::make_pointer_range(op->getOpOperands()));
  visitUsedValuesDefinedAbove(op->getRegions(), [&](OpOperand *use) { uses.push_back(use); });
  return uses;
}

static SmallVector<Value> getInputs(Operation *op) {
  return llvm::map_to_vector(getOperandsAndCaptures(op), [](OpOperand *use) { return use->get(); });
}

static SmallVector<Value> getInputsAndResults(Operation *op) {
  SmallVector<Value> values = getInputs(op);
  llvm::append_range(values, op->getResults());
  return values;
}

/// The symbols that an op must keep narrow, since repeating along their axes changes its result.
static SizeSet findPinnedSymbols(Operation *op) {
  // This op mixes all positions, but repeating changes no minimum or maximum.
  if (isa<ValueRangeOp>(op))
    return {};
  Dims mixed;
  if (std::optional<AxisMap> map = findAxisMap(op))
    mixed = map->getMixedSizes();
  else
    for (Value value : getInputsAndResults(op))
      mixed.append(getDims(value));
  SizeSet pinned;
  for (const Dim &size : mixed)
    pinned.merge(collectSymbols(size));
  return pinned;
}

/// Whether the op is a broadcast that takes an axis of this size to another size.
static bool isBroadcastOf(Operation *op, const Dim &size) {
  if (!isa<BroadcastOp>(op))
    return false;
  Dims from = getDims(op->getOperand(0)), to = getDims(op->getResult(0));
  return llvm::any_of(llvm::zip(llvm::reverse(from), llvm::reverse(to)), [&](auto pair) {
    return std::get<0>(pair) == size && std::get<1>(pair) != size;
  });
}

namespace {

class Planner {
public:
  explicit Planner(ModelBuilder &builder)
      : builder(builder), constraints(builder.constraints), body(builder.function.front()) {}

  /// Fills in `plan`, unless it returns two sizes that should be unified first.
  std::optional<SizePair> run() {
    do {
      if (std::optional<SizePair> cycle = findFinalSizes())
        return cycle;
    } while (joinFinalSizesOfOneName());
    chooseWideSizes();
    findLiveOps();
    chooseOps();
    return findCostlyBroadcast();
  }

  WideningPlan plan;

private:
  /// The sizes that each size directly broadcasts to.
  std::map<Dim, SizeSet> buildBroadcastGraph() const {
    std::map<Dim, SizeSet> successors;
    for (const auto &[from, to] : constraints.getBroadcasts())
      successors[from].insert(to);
    SmallVector<BroadcastConstraints::Join> joins = constraints.getJoins();
    for (const BroadcastConstraints::Join &join : joins) {
      for (const Dim &member : join.members)
        successors[member].insert(join.symbol);
      for (const BroadcastConstraints::Join &part : joins)
        if (&part != &join && llvm::includes(join.members, part.members))
          successors[part.symbol].insert(join.symbol);
    }
    return successors;
  }

  /// Follows each size through all its broadcasts. Sizes on a cycle must be equal, so this stops
  /// and returns two of them if it finds one.
  std::optional<SizePair> findFinalSizes() {
    std::map<Dim, SizeSet> successors = buildBroadcastGraph();
    finalSizes.clear();
    for (const Dim &start : llvm::make_first_range(successors)) {
      SizeSet seen;
      SmallVector<Dim> pending = {start};
      while (!pending.empty()) {
        Dim size = pending.pop_back_val();
        auto next = successors.find(size);
        if (next == successors.end()) {
          finalSizes[start].insert(size);
          continue;
        }
        if (next->second.count(start))
          return SizePair(start, size);
        for (const Dim &successor : next->second)
          if (seen.insert(successor).second)
            pending.push_back(successor);
      }
    }
    return std::nullopt;
  }

  /// A mask may be added to two tensors whose sizes never meet, and so have two final sizes. If the
  /// file gives those one name, this joins them, so that the mask can be widened. False if it finds
  /// no such pair.
  bool joinFinalSizesOfOneName() {
    for (const SizeSet &sizes : llvm::make_second_range(finalSizes)) {
      const Dim &first = *sizes.begin(), &second = *sizes.rbegin();
      if (first == second || !first.getSymbol() || !second.getSymbol() ||
          !builder.shareDimName(first, second))
        continue;
      size_t known = constraints.getBroadcasts().size();
      if (std::optional<Dim> joined = builder.join(first, second))
        for (const Dim &size : {first, second})
          builder.allowBroadcast(size, *joined);
      if (constraints.getBroadcasts().size() > known)
        return true;
    }
    return false;
  }

  /// A size is widened if it has one final size, and that can stand in the types of the inputs.
  void chooseWideSizes() {
    // A run computes a join from the sizes given for its axes, so all its members must be widened.
    auto isUnambiguous = [&](const Dim &size) {
      return !finalSizes.count(size) || finalSizes.at(size).size() == 1;
    };
    // Widening `a` to `a + b` would define `a` by itself.
    auto isCircular = [&](const Dim &target) {
      return !target.getSymbol() && llvm::any_of(collectSymbols(target), [&](const Dim &symbol) {
        return finalSizes.count(symbol) && finalSizes.at(symbol).count(target);
      });
    };
    for (const auto &[size, targets] : finalSizes)
      if (const Dim &target = *targets.begin();
          targets.size() == 1 && !isCircular(target) &&
          llvm::all_of(constraints.getMembers(target), isUnambiguous))
        plan.wide[size] = target;
  }

  /// Importers leave dead ops behind, which must not sway the plan.
  void findLiveOps() {
    for (Operation &op : llvm::reverse(body)) {
      auto isUsedBy = [&](const DenseSet<Operation *> &users) {
        return llvm::any_of(op.getUsers(), [&](Operation *user) {
          return users.contains(body.findAncestorOpInBlock(*user));
        });
      };
      if (op.getNumResults() != 0 && !isUsedBy(live))
        continue;
      live.insert(&op);
      if (isa<DenseOp, ConvOp, IndexedDenseOp, BlockDenseOp>(op) || isUsedBy(feedsLayer))
        feedsLayer.insert(&op);
    }
  }

  /// Widening repeats an op's work, so an input's own size is widened only in the ops that lead to
  /// a broadcast of it. That is found by going back from the outputs.
  void chooseOps() {
    SizeSet targets;
    for (const SizePair &broadcast : constraints.getBroadcasts())
      targets.insert(broadcast.second);
    DenseMap<Value, SizeSet> wantedWide;
    auto isWantedWide = [&](Operation *op, const Dim &size) {
      return llvm::any_of(op->getResults(),
                          [&](Value result) { return wantedWide[result].count(size); });
    };
    for (Operation &op : llvm::reverse(body)) {
      SizeSet &chosen = plan.widened[&op];
      for (Value value : getInputsAndResults(&op))
        for (const Dim &size : getSymbolicSizes(value))
          if (plan.wide.count(size) &&
              (targets.count(size) || isBroadcastOf(&op, size) || isWantedWide(&op, size)))
            chosen.insert(size);
      if (chosen.empty())
        continue;
      for (const Dim &size : findPinnedSymbols(&op))
        chosen.erase(size);
      if (live.contains(&op))
        for (Value input : getInputs(&op))
          wantedWide[input].insert(chosen.begin(), chosen.end());
    }
    // A range is the same either way, so it takes its operand as the producer gives it.
    for (ValueRangeOp op : body.getOps<ValueRangeOp>()) {
      Operation *producer = op->getOperand(0).getDefiningOp();
      SizeSet chosen;
      for (const Dim &size : getSymbolicSizes(op->getOperand(0)))
        if (plan.wide.count(size) && (!producer || isWidenedIn(producer, size)))
          chosen.insert(size);
      plan.widened[op] = chosen;
    }
  }

  /// Where a size is widened in only one of two neighbouring ops, a slice or a broadcast comes
  /// between them and keeps them from fusing. That is not worth it where the model hardly means to
  /// broadcast. Returns such a size with its wide size.
  std::optional<SizePair> findCostlyBroadcast() const {
    SizeSet namedAlike = findSizesNamedAlike();
    for (Operation &op : body) {
      if (!live.contains(&op))
        continue;
      if (std::optional<SizePair> swapped = findSizesSwappedByReshape(&op))
        return swapped;
      for (Value operand : op.getOperands()) {
        Operation *producer = operand.getDefiningOp();
        for (const Dim &size : getSymbolicSizes(operand)) {
          if (!producer || isWidenedIn(producer, size) == isWidenedIn(&op, size))
            continue;
          // Such an axis is that of a position embedding, or comes from a reshape that splits one.
          bool isNewAxis = llvm::none_of(producer->getOperands(), [&](Value source) {
            return getSymbolicSizes(source).count(size);
          });
          if (namedAlike.count(size) ||
              (feedsLayer.contains(&op) && isNewAxis && isWidenedIn(&op, size)))
            return SizePair(size, plan.wide.at(size));
        }
      }
    }
    return std::nullopt;
  }

  /// The narrow sizes that have the name of another size that they are broadcast with.
  SizeSet findSizesNamedAlike() const {
    SizeSet found;
    for (const auto &[size, wide] : plan.wide)
      for (const auto &[other, otherWide] : plan.wide)
        if (otherWide == wide &&
            (builder.shareDimName(size, wide) || builder.shareDimName(size, other)))
          found.insert(size);
    return found;
  }

  /// A reshape that replaces one size by another of the same wide size needs them to be equal.
  std::optional<SizePair> findSizesSwappedByReshape(Operation *op) const {
    if (!isa<ReshapeOp>(op))
      return std::nullopt;
    SizeSet before = collectSymbols(product(getDims(op->getOperand(0)))),
            after = collectSymbols(product(getDims(op->getResult(0))));
    for (const Dim &lost : before)
      for (const Dim &added : after)
        if (!after.count(lost) && !before.count(added) && getWide(lost) == getWide(added))
          return SizePair(lost, added);
    return std::nullopt;
  }

  Dim getWide(const Dim &size) const { return plan.wide.count(size) ? plan.wide.at(size) : size; }
  bool isWidenedIn(Operation *op, const Dim &size) const {
    return plan.widened.at(op).count(size) != 0;
  }

  ModelBuilder &builder;
  const BroadcastConstraints &constraints;
  Block &body;
  /// For each narrow size, the sizes that it reaches and that broadcast no further.
  std::map<Dim, SizeSet> finalSizes;
  /// The ops that the outputs need, and those of them that are or lead to a layer with weights.
  DenseSet<Operation *> live, feedsLayer;
};

} // namespace

FailureOr<WideningPlan> qc::planWidening(ModelBuilder &builder, Location loc) {
  while (true) {
    Planner planner(builder);
    std::optional<SizePair> equal = planner.run();
    if (!equal)
      return std::move(planner.plan);
    if (failed(builder.unify(loc, equal->first, equal->second)))
      return failure();
  }
}
