#include "quantc/Builder/Control.h"

#include "quantc/Builder/Compositions.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qc;
using compose::Results;

static LogicalResult fillRegion(Composer &c, Region &region, TypeRange arguments,
                                function_ref<Results()> build) {
  OpBuilder::InsertionGuard guard(c.getBuilder());
  c.getBuilder().createBlock(&region, {}, arguments,
                             SmallVector<Location>(arguments.size(), c.getLoc()));
  c.getBuilder().sizes.enterRegion();
  Results results = build();
  c.requireMargins();
  c.getBuilder().sizes.leaveRegion();
  if (failed(results)) {
    c.markFailed();
    return failure();
  }
  YieldOp::create(c.getBuilder(), c.getLoc(), *results);
  return success();
}

static OperandRange getYielded(Region &region) { return region.front().back().getOperands(); }

static MutableArrayRef<OpOperand> getYieldedUses(Region &region) {
  return region.front().back().getOpOperands();
}

static bool haveSameForm(Value a, Value b) {
  return getElementTypeOrSelf(a) == getElementTypeOrSelf(b) && getRank(a) == getRank(b);
}

/// Paddle's exporter gives a single number sometimes as a scalar, and sometimes with an axis.
static bool areSingleElements(Value a, Value b) {
  return getElementTypeOrSelf(a) == getElementTypeOrSelf(b) && product(getDims(a)) == 1 &&
         product(getDims(b)) == 1;
}

static void reshapeYielded(Composer &c, OpOperand &yielded, Value like) {
  OpBuilder::InsertionGuard guard(c.getBuilder());
  c.getBuilder().setInsertionPoint(yielded.getOwner());
  yielded.set(c.reshape(yielded.get(), getDims(like)));
}

static std::string describe(Value value) {
  return getElementName(getElementTypeOrSelf(value)) + formatDims(getDims(value));
}

static ArrayAttr getNames(Composer &c, ArrayRef<Dim> symbols) {
  return c.getBuilder().getStrArrayAttr(llvm::map_to_vector(
      symbols, [](const Dim &symbol) { return symbol.getSymbol().value_or(""); }));
}

/// PyTorch exports `x.squeeze(-1)` as a branch on whether that size is 1. A rank must be known at
/// compile time, so this keeps the side with fewer axes, and has each run check that it takes that
/// side.
static Results keepLowerRanks(Composer &c, IfOp op, const Dim &truth) {
  auto countAxes = [](Region &region) {
    return llvm::sum_of(llvm::map_range(getYielded(region), getRank));
  };
  bool keepsThen = countAxes(op.getThenRegion()) <= countAxes(op.getElseRegion());
  Block &kept = op->getRegion(keepsThen ? 0 : 1).front();
  SmallVector<Value> results(kept.back().getOperands());
  c.require(keepsThen ? truth - 1 : 0 - truth,
            "these sizes take the branch whose results have more axes, which is not compiled");
  op->getBlock()->getOperations().splice(op->getBlock()->end(), kept.getOperations(), kept.begin(),
                                         std::prev(kept.end()));
  c.getBuilder().discard(op);
  return results;
}

Results compose::branch(Composer &c, Value condition, function_ref<Results()> then,
                        function_ref<Results()> otherwise) {
  if (!c.check(getElementTypeOrSelf(condition).isInteger(1), "the condition must be a boolean"))
    return failure();
  condition = c.reshape(condition, {});
  std::optional<Dims> truth = c.getBuilder().sizes.evaluate(condition);
  if (truth && truth->front().getConstant())
    return truth->front() != 0 ? then() : otherwise();

  auto open = IfOp::create(c.getBuilder(), c.getLoc(), TypeRange(), condition, getNames(c, {}));
  llvm::SaveAndRestore guarded(c.getBuilder().sizeGuards);
  if (truth)
    c.getBuilder().sizeGuards.push_back(truth->front());
  if (failed(fillRegion(c, open.getThenRegion(), {}, then)) ||
      failed(fillRegion(c, open.getElseRegion(), {}, otherwise)))
    return failure();
  OperandRange firsts = getYielded(open.getThenRegion()),
               seconds = getYielded(open.getElseRegion());
  if (!c.check(firsts.size() == seconds.size(), "the branches give different numbers of results"))
    return failure();

  for (auto [first, second] :
       llvm::zip(getYieldedUses(open.getThenRegion()), getYieldedUses(open.getElseRegion()))) {
    bool isFirstLower = getRank(first.get()) < getRank(second.get());
    if (areSingleElements(first.get(), second.get()))
      reshapeYielded(c, isFirstLower ? first : second, (isFirstLower ? second : first).get());
  }

  std::map<std::pair<Dim, Dim>, Dim> merged;
  Dims binds;
  SmallVector<Type> types;
  for (auto [first, second] : llvm::zip(firsts, seconds)) {
    if (!haveSameForm(first, second)) {
      if (truth && getRank(first) != getRank(second))
        return keepLowerRanks(c, open, c.getBuilder().update(truth->front()));
      return c.emitError() << "one branch gives " << describe(first) << ", and the other "
                           << describe(second) << "; the type and the rank must be the same";
    }
    Dims dims = getDims(first);
    for (auto [size, other] : llvm::zip(dims, getDims(second))) {
      if (size == other)
        continue;
      auto [entry, isNew] = merged.try_emplace({size, other});
      if (isNew)
        entry->second = binds.emplace_back(c.getBuilder().makeLateSymbol("chosen"));
      size = entry->second;
    }
    types.push_back(getTensorType(dims, getElementTypeOrSelf(first)));
  }
  auto op = IfOp::create(c.getBuilder(), c.getLoc(), types, condition, getNames(c, binds));
  for (auto [to, from] : llvm::zip(op->getRegions(), open->getRegions()))
    to.takeBody(from);
  open.erase();
  return llvm::to_vector_of<Value>(op.getResults());
}

namespace {

class LoopBuilder {
public:
  LoopBuilder(Composer &c, Dim limit, bool isConditional, ArrayRef<Value> states)
      : c(c), builder(c.getBuilder()), limit(std::move(limit)), isConditional(isConditional),
        states(states) {}

  Results build(function_ref<Results(const Dim &, SmallVector<Value>)> body) {
    while (true) {
      counter = builder.makeLateSymbol("step");
      SmallVector<Type> types = chooseStateTypes();
      LoopOp open = create({});
      builder.loopCounters.push_back(counter);
      LogicalResult filled = fillRegion(c, open.getRegion(), types, [&] {
        return body(counter, llvm::to_vector_of<Value>(open.getBody()->getArguments()));
      });
      builder.loopCounters.pop_back();
      size_t known = changing.size();
      if (failed(filled) || failed(findChangingAxes(open)))
        return failure();
      if (changing.size() == known)
        return finish(open);
      builder.discard(open);
    }
  }

private:
  LoopOp create(TypeRange results) {
    return LoopOp::create(c.getBuilder(), c.getLoc(), results, getAtom(counter).name,
                          DimAttr::get(c.getLoc().getContext(), builder.update(limit)),
                          isConditional, states, getNames(c, binds));
  }

  SmallVector<Type> chooseStateTypes() {
    binds.clear();
    return llvm::map_to_vector(llvm::seq(states.size()), [&](size_t index) -> Type {
      Dims dims = getDims(states[index]);
      for (auto [axis, size] : llvm::enumerate(dims))
        if (changing.contains({index, axis}))
          size = binds.emplace_back(builder.makeLateSymbol("carried"));
      return getTensorType(dims, getElementTypeOrSelf(states[index]));
    });
  }

  LogicalResult findChangingAxes(LoopOp op) {
    if (!c.check(op.getYielded().size() >= states.size(), "a step does not give each state"))
      return failure();
    for (auto [index, old] : llvm::enumerate(op.getBody()->getArguments())) {
      Value next = op.getYielded()[index];
      if (!haveSameForm(old, next) && areSingleElements(old, next)) {
        finalShapes[index] = getDims(next);
        reshapeYielded(c, getYieldedUses(op.getRegion())[index], old);
        continue;
      }
      // If the steps only write a variable, Paddle initializes it with a scalar of any value.
      if (getRank(old) < getRank(next) && old.use_empty() && product(getDims(old)) == 1) {
        OpBuilder::InsertionGuard guard(c.getBuilder());
        c.getBuilder().setInsertionPoint(op);
        states[index] = c.reshape(states[index], Dims(getRank(next), 1));
        for (int64_t axis : llvm::seq(getRank(next)))
          changing.insert({index, axis});
        continue;
      }
      if (!haveSameForm(old, next))
        return c.emitError() << "a step turns a state of " << describe(old) << " into "
                             << describe(next) << "; the type and the rank must stay";
      for (auto [axis, before, after] : llvm::enumerate(getDims(old), getDims(next)))
        if (before != after)
          changing.insert({index, axis});
    }
    return success();
  }

  /// Exporters pass even the weights from step to step. A state that no step changes is read from
  /// outside, where it may be a constant. Returns the first value of each such state.
  SmallVector<std::pair<size_t, Value>> dropUnchangedStates(LoopOp open) {
    SmallVector<std::pair<size_t, Value>> dropped;
    Block *body = open.getBody();
    llvm::BitVector isDropped(states.size());
    for (size_t index : llvm::seq<size_t>(isConditional ? 1 : 0, states.size())) {
      if (open.getYielded()[index] != body->getArgument(index))
        continue;
      body->getArgument(index).replaceAllUsesWith(states[index]);
      dropped.emplace_back(index, states[index]);
      isDropped.set(index);
    }
    body->eraseArguments(isDropped);
    for (auto [index, first] : llvm::reverse(dropped)) {
      body->back().eraseOperand(index);
      states.erase(states.begin() + index);
    }
    return dropped;
  }

  /// Creates the final loop. If a size of a collected row has a symbol that is bound inside the
  /// loop, the result needs a new symbol for it.
  Results finish(LoopOp open) {
    auto unchanged = dropUnchangedStates(open);
    llvm::StringSet<> inner;
    open.walk([&](BindingOpInterface op) { inner.insert_range(op.getBoundSymbols()); });
    SmallVector<Type> types(open.getBody()->getArgumentTypes());
    for (Value row : open.getYielded().drop_front(states.size())) {
      Dims dims = getDims(row);
      for (Dim &size : dims)
        if (!findSymbols(size, inner).empty())
          size = binds.emplace_back(builder.makeLateSymbol("row"));
      dims.insert(dims.begin(), isConditional ? counter : builder.update(limit));
      types.push_back(getTensorType(dims, getElementTypeOrSelf(row)));
    }
    LoopOp op = create(types);
    op.getRegion().takeBody(open.getRegion());
    open.erase();
    SmallVector<Value> results(op.getResults());
    for (auto [index, first] : unchanged)
      results.insert(results.begin() + index, first);
    for (const auto &[index, dims] : finalShapes)
      results[index] = c.reshape(results[index], dims);
    return results;
  }

  Composer &c;
  ModelBuilder &builder;
  Dim limit, counter;
  bool isConditional;
  SmallVector<Value> states;
  /// The states and their axes whose sizes differ from step to step.
  DenseSet<std::pair<size_t, size_t>> changing;
  /// For each state of one element to which a step gives another rank, the shape that it gives.
  std::map<size_t, Dims> finalShapes;
  Dims binds;
};

} // namespace

Results compose::loop(Composer &c, const Dim &limit, bool isConditional, ArrayRef<Value> states,
                      function_ref<Results(const Dim &, SmallVector<Value>)> body) {
  return LoopBuilder(c, limit, isConditional, states).build(body);
}

Results compose::raggedLoop(Composer &c, Value offsets, const Dim &total, StringRef label,
                            function_ref<Results(const Piece &)> body) {
  ModelBuilder &builder = c.getBuilder();
  Piece piece = {builder.makeLateSymbol("piece"), builder.makeLateSymbol("start"),
                 builder.makeLateSymbol(label)};
  auto create = [&](TypeRange results) {
    return RaggedLoopOp::create(builder, c.getLoc(), results, getAtom(piece.counter).name,
                                getAtom(piece.start).name, getAtom(piece.length).name, offsets,
                                DimAttr::get(builder.getContext(), total));
  };
  RaggedLoopOp open = create({});
  if (failed(fillRegion(c, open.getRegion(), {}, [&] { return body(piece); })))
    return failure();
  RaggedLoopOp op = create(llvm::map_to_vector(open.getYielded(), [&](Value part) -> Type {
    Dims dims = getDims(part);
    if (Dim *joined = llvm::find(dims, piece.length); joined != dims.end())
      *joined = total;
    else
      dims.insert(dims.begin(), open.getCount());
    return getTensorType(dims, getElementTypeOrSelf(part));
  }));
  op.getRegion().takeBody(open.getRegion());
  open.erase();
  return llvm::to_vector_of<Value>(op.getResults());
}

Value compose::takeRow(Composer &c, Value x, const Dim &position) {
  return dropAxes(c, c.create<SliceOp>(x, 0, position, Dim(1)), 0);
}
