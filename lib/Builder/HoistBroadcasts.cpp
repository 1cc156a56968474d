// Moves the broadcasts of open sizes from the operators to the inputs.
//
// In `scores + mask * -1000`, either input may have a batch of 1. Multiplying a mask that was
// repeated is the same as repeating the product, so both inputs get the type of the sum, and a run
// repeats whichever is given smaller. All kernels are then those for equal sizes.
//
// A size that is thus replaced is called narrow, and its replacement wide. Not every op commutes
// with repeating: a sum along the axis does not. Such an op keeps the narrow size. It reads a slice
// of its operand, and its result is broadcast where that is needed.

#include "mlir/Transforms/RegionUtils.h"
#include "quantc/Builder/ModelBuilder.h"

using namespace mlir;
using namespace mlir::qc;

using Symbols = std::set<Dim>;

static Symbols getOpenAxes(Value value) {
  Symbols symbols;
  for (const Dim &size : getDims(value))
    if (size.getSymbol())
      symbols.insert(size);
  return symbols;
}

/// What an op's regions read from outside counts as its operands.
static SmallVector<OpOperand *> getUses(Operation *op) {
  auto uses = llvm::to_vector(llvm::make_pointer_range(op->getOpOperands()));
  visitUsedValuesDefinedAbove(op->getRegions(), [&](OpOperand *use) { uses.push_back(use); });
  return uses;
}

static SmallVector<Value> getOperands(Operation *op) {
  return llvm::map_to_vector(getUses(op), [](OpOperand *use) { return use->get(); });
}

static SmallVector<Value> getOperandsAndResults(Operation *op) {
  SmallVector<Value> values = getOperands(op);
  llvm::append_range(values, op->getResults());
  return values;
}

/// The sizes of `from` that are not whole axes of `to`, with as many elements after them.
static Dims findRegroupedSizes(ArrayRef<Dim> from, ArrayRef<Dim> to) {
  Dims regrouped;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    auto isSame = [&](size_t other) {
      return to[other] == from[axis] &&
             product(to.drop_front(other)) == product(from.drop_front(axis));
    };
    if (!from[axis].getConstant() && llvm::none_of(llvm::seq(to.size()), isSame))
      regrouped.push_back(from[axis]);
  }
  return regrouped;
}

/// The sizes of the axes along which an op does not treat each position alone and alike.
static Dims findMixedSizes(Operation *op) {
  Dims all;
  for (Value value : getOperandsAndResults(op))
    all.append(getDims(value));
  if (op->getNumOperands() == 0 || op->getNumResults() != 1)
    return all;
  Dims from = getDims(op->getOperand(0)), to = getDims(op->getResult(0)), mixed;
  if (op->hasTrait<Pointwise>() || isa<BroadcastOp, TransposeOp, ValueRangeOp>(op))
    return {};
  if (isa<ReshapeOp>(op)) {
    mixed = findRegroupedSizes(from, to);
    mixed.append(findRegroupedSizes(to, from));
  } else if (auto slice = dyn_cast<SliceOp>(op)) {
    if (from != to || slice.getStart().getValue() != 0 || slice.getStep() != 1)
      mixed = {from[slice.getAxis()], to[slice.getAxis()]};
  } else if (isa<PadOp>(op)) {
    for (auto [before, after] : llvm::zip(from, to))
      if (before != after)
        mixed.append({before, after});
  } else if (isa<ConcatOp, WindowOp, RunningSumOp>(op) || op->hasTrait<Reduction>()) {
    for (Value value : getOperandsAndResults(op))
      mixed.push_back(getDims(value)[getAxis(op)]);
  } else if (isa<GatherOp>(op)) {
    mixed = {from[getAxis(op)]};
  } else if (isa<SoftmaxOp, LayerNormOp, TopKOp>(op)) {
    mixed = {from.back(), to.back()};
  } else if (isa<DenseOp, BatchMatmulOp, BlockDenseOp>(op)) {
    mixed = {from.back()};
  } else if (isa<ConvOp>(op)) {
    mixed.append(from.begin() + 1, from.end());
    mixed.append(to.begin() + 1, to.end());
  } else {
    return all;
  }
  return mixed;
}

/// Whether the op takes an axis of this open size to another size.
static bool broadcasts(Operation *op, const Dim &size) {
  if (!isa<BroadcastOp>(op))
    return false;
  Dims from = getDims(op->getOperand(0)), to = getDims(op->getResult(0));
  return llvm::any_of(llvm::zip(llvm::reverse(from), llvm::reverse(to)), [&](auto pair) {
    return std::get<0>(pair) == size && std::get<1>(pair) != size;
  });
}

namespace mlir::qc {

class BroadcastHoister {
public:
  explicit BroadcastHoister(ModelBuilder &builder) : builder(builder), function(builder.function) {}

  LogicalResult run() {
    while (std::optional<std::pair<Dim, Dim>> equality = plan())
      if (failed(builder.unify(loc, equality->first, equality->second)))
        return failure();
    requireWhatInputsDoNotShow();
    widen();
    nameJoins();
    // Only now do the sizes have their last spelling.
    function.walk([](BroadcastOp op) {
      if (op.getInput().getType() == op.getType()) {
        op.replaceAllUsesWith(op.getInput());
        op.erase();
      }
    });
    return success();
  }

private:
  /// Decides where each size is widened, unless it first finds two sizes that should be equal.
  std::optional<std::pair<Dim, Dim>> plan() {
    if (std::optional<std::pair<Dim, Dim>> cycle = findWideSizes())
      return cycle;
    if (joinNamesakes())
      return plan();
    chooseWidened();
    return findCostlyBroadcast();
  }

  /// A size is widened to the one size in which all its broadcasts end.
  std::optional<std::pair<Dim, Dim>> findWideSizes() {
    std::map<Dim, Symbols> next;
    for (const auto &[from, to] : builder.broadcasts)
      next[from].insert(to);
    for (const ModelBuilder::Join &join : builder.joins) {
      for (const Dim &member : join.members)
        next[member].insert(join.symbol);
      for (const ModelBuilder::Join &part : builder.joins)
        if (&part != &join && llvm::includes(join.members, part.members))
          next[part.symbol].insert(join.symbol);
    }
    ends.clear();
    for (const auto &[start, firstSteps] : next) {
      Symbols seen;
      SmallVector<Dim> pending = {start};
      while (!pending.empty()) {
        Dim size = pending.pop_back_val();
        auto steps = next.find(size);
        if (steps == next.end()) {
          ends[start].insert(size);
          continue;
        }
        if (steps->second.count(start))
          return std::pair(start, size);
        for (const Dim &step : steps->second)
          if (seen.insert(step).second)
            pending.push_back(step);
      }
    }

    // A join can stand in the inputs' types only if all its members do.
    wide.clear();
    auto hasOneEnd = [&](const Dim &size) { return !ends.count(size) || ends[size].size() == 1; };
    // Nor can a formula, if it has a size that is widened to it.
    auto hasOwnSource = [&](const Dim &end) {
      return !end.getSymbol() && llvm::any_of(collectSymbols(end), [&](const Dim &symbol) {
        return ends.count(symbol) && ends[symbol].count(end);
      });
    };
    for (const auto &[size, last] : ends)
      if (last.size() == 1 && !hasOwnSource(*last.begin()) &&
          llvm::all_of(builder.getMembers(*last.begin()), hasOneEnd))
        wide[size] = *last.begin();
    return std::nullopt;
  }

  /// A mask may be added to two tensors whose sizes never meet. If they have one name, they do now.
  bool joinNamesakes() {
    for (const Symbols &last : llvm::make_second_range(ends)) {
      const Dim &first = *last.begin(), &second = *last.rbegin();
      if (first == second || !first.getSymbol() || !second.getSymbol() ||
          !builder.areNamesakes(first, second))
        continue;
      size_t known = builder.broadcasts.size();
      if (std::optional<Dim> joined = builder.join(first, second))
        for (const Dim &size : {first, second})
          builder.allowBroadcast(size, *joined);
      if (builder.broadcasts.size() > known)
        return true;
    }
    return false;
  }

  /// Goes from the outputs back, since an input's own size is widened only on the way to a
  /// broadcast.
  void chooseWidened() {
    Symbols targets;
    for (const Dim &target : llvm::make_second_range(builder.broadcasts))
      targets.insert(target);
    widened.clear();
    feedsWeights.clear();
    live.clear();
    DenseMap<Value, Symbols> wanted;
    for (Operation &op : llvm::reverse(function.front())) {
      auto isUsedBy = [&](const DenseSet<Operation *> &users) {
        return llvm::any_of(op.getUsers(), [&](Operation *user) {
          return users.contains(function.front().findAncestorOpInBlock(*user));
        });
      };
      if (op.getNumResults() == 0 || isUsedBy(live))
        live.insert(&op);
      if (live.contains(&op) && (isa<DenseOp, ConvOp, BlockDenseOp>(op) || isUsedBy(feedsWeights)))
        feedsWeights.insert(&op);

      Symbols &chosen = widened[&op], kept;
      for (const Dim &size : findMixedSizes(&op))
        kept.merge(collectSymbols(size));
      for (Value value : getOperandsAndResults(&op))
        for (const Dim &size : getOpenAxes(value))
          if (wide.count(size) && !kept.count(size) &&
              (targets.count(size) || broadcasts(&op, size) || wanted[op.getResult(0)].count(size)))
            chosen.insert(size);
      if (live.contains(&op))
        for (Value operand : getOperands(&op))
          wanted[operand].insert(chosen.begin(), chosen.end());
    }
    // A range is the same either way, so it takes its operand as it comes.
    for (ValueRangeOp op : function.getOps<ValueRangeOp>()) {
      Operation *producer = op->getOperand(0).getDefiningOp();
      Symbols chosen = getOpenAxes(op->getOperand(0));
      for (const Dim &size : Symbols(chosen))
        if (!wide.count(size) || (producer && !widened[producer].count(size)))
          chosen.erase(size);
      widened[op] = chosen;
    }
  }

  /// A slice or a broadcast between two ops keeps them from fusing. That is not worth it where the
  /// model hardly means to broadcast, so there the narrow size has to equal the wide one.
  std::optional<std::pair<Dim, Dim>> findCostlyBroadcast() {
    Symbols named;
    for (const auto &[size, end] : wide)
      if (builder.areNamesakes(size, end) ||
          llvm::any_of(wide, [&, &size = size, &end = end](const auto &other) {
            return other.second == end && builder.areNamesakes(size, other.first);
          }))
        named.insert(size);

    for (Operation &op : function.front()) {
      if (!live.contains(&op))
        continue;
      if (std::optional<std::pair<Dim, Dim>> trade = findTrade(&op))
        return trade;
      for (Value operand : op.getOperands()) {
        Operation *producer = operand.getDefiningOp();
        for (const Dim &size : getOpenAxes(operand)) {
          if (!producer || widened[producer].count(size) == widened[&op].count(size))
            continue;
          // The axis is new, as that of a position embedding or of a reshape that splits one.
          bool isMade = llvm::none_of(producer->getOperands(), [&](Value source) {
            return getOpenAxes(source).count(size);
          });
          if (named.count(size) ||
              (feedsWeights.contains(&op) && isMade && widened[&op].count(size)))
            return std::pair(size, wide[size]);
        }
      }
    }
    return std::nullopt;
  }

  /// A reshape that trades a size for another with the same wide size holds only if they are equal.
  std::optional<std::pair<Dim, Dim>> findTrade(Operation *op) const {
    if (!isa<ReshapeOp>(op))
      return std::nullopt;
    Dim from = product(getDims(op->getOperand(0))), to = product(getDims(op->getResult(0)));
    Symbols before = collectSymbols(from), after = collectSymbols(to);
    for (const Dim &lost : before)
      for (const Dim &added : after)
        if (!after.count(lost) && !before.count(added) && getWide(lost) == getWide(added))
          return std::pair(lost, added);
    return std::nullopt;
  }

  Dim getWide(const Dim &size) const { return wide.count(size) ? wide.at(size) : size; }

  /// The check of the inputs' shapes shows that each widened size is 1 or its wide size.
  void requireWhatInputsDoNotShow() {
    for (const auto &[from, to] : builder.broadcasts) {
      if (wide.count(from) &&
          (to == wide[from] || llvm::includes(builder.getMembers(to), builder.getMembers(from))))
        continue;
      for (const Dim &member : builder.getMembers(from)) {
        Dim misfit = (member - 1) * (member - to);
        for (const Dim &margin : {misfit, 0 - misfit})
          addRequirement(function, loc, margin,
                         "size " + member.getLabel() +
                             " must be 1, or equal the size that it broadcasts to");
      }
    }
    // A join that stands in the inputs' types is the broadcast of all sizes given for it.
    for (const ModelBuilder::Join &join : builder.joins) {
      auto isStranger = [&](const auto &entry) {
        return entry.second == join.symbol &&
               !llvm::includes(join.members, builder.getMembers(entry.first));
      };
      if (llvm::any_of(wide, isStranger))
        builder.requireJoinedSize(loc, join.members, join.symbol);
    }
    // Repeating changes no range, unless it repeats zero times.
    for (ValueRangeOp op : llvm::to_vector(function.getOps<ValueRangeOp>()))
      for (const Dim &size : widened[op])
        addRequirement(function, op.getLoc(), wide[size] - size,
                       "a size of 1 cannot be broadcast to 0 after a dynamic quantization");
  }

  Dims widenDims(Dims dims, const Symbols &chosen) const {
    for (Dim &size : dims)
      if (chosen.count(size))
        size = wide.at(size);
    return dims;
  }

  void widen() {
    DenseMap<Value, Dims> exact;
    auto retype = [&](Value value, const Symbols &chosen) {
      exact[value] = getDims(value);
      value.setType(getTensorType(widenDims(exact[value], chosen), getElementTypeOrSelf(value)));
    };
    Symbols all;
    for (const Dim &size : llvm::make_first_range(wide))
      all.insert(size);
    for (BlockArgument input : function.getArguments()) {
      retype(input, all);
      if (exact[input] != getDims(input))
        function.setArgAttr(input.getArgNumber(), kGivenSizesAttr,
                            DimsAttr::fromDims(function.getContext(), exact[input]));
    }
    function.setFunctionType(builder.getFunctionType(function.front().getArgumentTypes(), {}));

    for (Operation &op : function.front()) {
      OpBuilder before(&op);
      for (OpOperand *use : getUses(&op)) {
        Value value = use->get();
        const Dims &narrow = exact.at(value);
        Dims needed = widenDims(narrow, widened[&op]);
        for (auto [axis, size] : llvm::enumerate(needed))
          if (size == narrow[axis] && size != getDims(value)[axis])
            value = SliceOp::create(before, op.getLoc(), value, static_cast<int64_t>(axis), Dim(0),
                                    size);
        if (getDims(value) != needed && !isa<BroadcastOp>(op))
          value = BroadcastOp::create(before, op.getLoc(), value, needed);
        use->set(value);
      }
      for (Value result : op.getResults())
        retype(result, widened[&op]);
    }
  }

  /// A wide size takes the name of the first input axis that has it. Other joins become formulas.
  void nameJoins() {
    Symbols inInputs;
    for (Value input : function.getArguments())
      inInputs.merge(getOpenAxes(input));
    for (const ModelBuilder::Join &join : builder.joins)
      if (!inInputs.count(join.symbol))
        substituteAtom(function, getAtom(join.symbol),
                       Dim::broadcast(llvm::to_vector(join.members)));

    Symbols done;
    for (BlockArgument input : function.getArguments()) {
      for (int64_t axis : llvm::seq(getRank(input))) {
        Dim size = getDims(input)[axis], given = getGivenDims(function, input.getArgNumber())[axis];
        if (!size.getSymbol() || !done.insert(size).second || size == given)
          continue;
        substituteAtom(function, getAtom(given), builder.namer.makeSymbol(given.getLabel()));
        substituteAtom(function, getAtom(size), given);
        done.insert(given);
      }
    }
  }

  ModelBuilder &builder;
  func::FuncOp function;
  Location loc = builder.locate("broadcast");
  /// The sizes in which the broadcasts of each size end, and the one to which it is widened.
  std::map<Dim, Symbols> ends;
  std::map<Dim, Dim> wide;
  /// The narrow sizes that are widened in each op.
  DenseMap<Operation *, Symbols> widened;
  DenseSet<Operation *> live, feedsWeights;
};

} // namespace mlir::qc

LogicalResult ModelBuilder::hoistBroadcasts() {
  return broadcasts.empty() ? success() : BroadcastHoister(*this).run();
}
