// Decides what each pair of a past and a present is, and gives it the ops of that kind of state.
//
// A past with a position for each earlier token must become caches. Its present may be stacked from
// several concats, as when keys and values share one tensor. Each concat becomes a cache, if it
// starts with the very part of the past that its result takes in the present:
//
//     past [2, past, 8] --slice 0--> concat(., new keys)   --> row 0 of present [2, past + new, 8]
//                       --slice 1--> concat(., new values) --> row 1
//
// Both ways are followed as layouts in one imagined buffer, and so are compared exactly.

#include "Stages.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "quantc/Analysis/PositionFormulas.h"
#include "quantc/Builder/ModelBuilder.h"
#include "quantc/Interpreter/Rewriting.h"
#include "quantc/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::generator;

/// Whether each way from this use leads to the right operand of a product, through views and
/// scales.
static bool onlyMultiplies(OpOperand &use) {
  Operation *user = use.getOwner();
  if (auto product = dyn_cast<ProductOpInterface>(user))
    return !product.isInteger() && use.getOperandNumber() == 1;
  return (isa<ViewOpInterface>(user) || findScaledOperand(user) == &use) &&
         llvm::all_of(user->getUses(), onlyMultiplies);
}

namespace {

/// What the present is on one path through the branches.
struct Outcome {
  Value value;
  /// Set if only the first run of a sequence takes this path: the block that only it reaches.
  Block *firstRun;
};

/// A part of a past that is a cache of its own.
struct Part {
  /// The views that cut the part from the past, in order.
  SmallVector<Operation *> views;
  Dims dims;
  int64_t axis;
  Layout layout;
  /// One for each path of the later runs.
  SetVector<ConcatOp> appends = {};
};

class StateFormer {
public:
  StateFormer(func::FuncOp function, BlockArgument past, OpOperand &present,
              PositionFormulas &formulas)
      : function(function), past(past), present(present), formulas(formulas),
        tokens(TokenCounts::of(function)), pastName(getInputName(function, past.getArgNumber())),
        presentName(getOutputName(function, present.getOperandNumber())),
        builder(past.getLoc(), function.getContext()) {}

  LogicalResult run() {
    if (getRank(present.get()) != getRank(past) ||
        getElementTypeOrSelf(present.get()) != getElementTypeOrSelf(past))
      return refuse();
    collectOutcomes(present.get());
    if (llvm::is_contained(getDims(past), tokens.past))
      return formCaches();
    formState();
    return success();
  }

  InFlightDiagnostic refuse() {
    return emitError(function.getLoc())
           << "output '" << presentName << "' is not input '" << pastName
           << "' followed by new positions, so it cannot grow in place";
  }

private:
  void collectOutcomes(Value value) {
    value = skipHalfCasts(value, halves);
    auto branch = value.getDefiningOp<IfOp>();
    if (!branch)
      return outcomes.push_back({value, nullptr});
    PositionFormulas::Run later = {Dim::symbol("earlier") + 1, Dim::symbol("further") + 1};
    std::optional<double> truth = formulas.evaluate(branch.getCondition(), {}, later).constant;
    for (Region &region : branch->getRegions()) {
      Value yielded = region.front().back().getOperand(cast<OpResult>(value).getResultNumber());
      if (!truth || (*truth != 0) == (&region == &branch.getThenRegion())) {
        collectOutcomes(yielded);
        continue;
      }
      // Writing the state rounds the values again.
      if (auto cast = yielded.getDefiningOp<CastOp>(); cast && isHalf(getElementTypeOrSelf(cast)))
        yielded = cast.getInput();
      outcomes.push_back({yielded, &region.front()});
    }
  }

  /// The views that lead from the past to the value, if only views and casts do.
  std::optional<SmallVector<Operation *>> traceToPast(Value value) {
    SmallVector<Operation *> views;
    while ((value = skipHalfCasts(value, halves)) != past) {
      auto view = value.getDefiningOp<ViewOpInterface>();
      if (!view)
        return std::nullopt;
      views.insert(views.begin(), view);
      value = view.getInput();
    }
    return views;
  }

  /// The imagined buffer, in which the axis of the positions has any capacity.
  Layout getWholeLayout() const {
    return Layout::contiguous(tokens.withPast(getDims(past), Dim::symbol("capacity")));
  }

  /// Records the concat if it appends to the part of the past that lies at `layout`.
  bool addAppend(ConcatOp concat, Layout layout) {
    Value start = concat.getInputs().front();
    Dims dims = getDims(start);
    std::optional<SmallVector<Operation *>> views = traceToPast(start);
    if (!views || dims[concat.getAxis()] != tokens.past || concat.getInputs().size() < 2)
      return false;
    std::optional<Layout> source = getWholeLayout();
    for (Operation *view : *views)
      source = source ? cast<ViewOpInterface>(view).applyTo(*source) : std::nullopt;
    // The stride of an axis of one element plays no part.
    layout = layout.spread(dims, getRank(start), 0);
    auto liesAt = [&](const Layout &other) {
      return other.offset == layout.offset && other.strides == layout.strides;
    };
    if (!source || !liesAt(source->spread(dims, getRank(start), 0)))
      return false;
    Part *known = llvm::find_if(
        parts, [&](const Part &part) { return part.dims == dims && liesAt(part.layout); });
    if (known == parts.end())
      known = &parts.emplace_back(Part{*views, dims, concat.getAxis(), layout});
    known->appends.insert(concat);
    return true;
  }

  /// Follows a value that lies at `layout` in the present back to the concats that it is made of.
  bool findAppends(Value value, const Layout &layout) {
    Operation *op = skipHalfCasts(value, halves).getDefiningOp();
    auto concat = dyn_cast_if_present<ConcatOp>(op);
    if (!concat) {
      std::optional<Layout> before = op ? findInputLayout(op, layout) : std::nullopt;
      return before && findAppends(op->getOperand(0), *before);
    }
    if (addAppend(concat, layout))
      return true;
    Dims start(getRank(value), 0);
    return llvm::all_of(concat.getInputs(), [&](Value input) {
      bool isFound = findAppends(input, layout.moveTo(start));
      start[concat.getAxis()] = start[concat.getAxis()] + getDims(input)[concat.getAxis()];
      return isFound;
    });
  }

  LogicalResult formCaches() {
    for (const Outcome &outcome : outcomes)
      if (!outcome.firstRun && !findAppends(outcome.value, getWholeLayout()))
        return refuse();
    // A past that each run rounds to a half is stored as that half, whatever its declared type.
    if (halves.size() > 1 || parts.empty())
      return refuse();
    Type element = halves.empty() ? getElementTypeOrSelf(past) : halves.front();
    for (const Part &part : parts) {
      Value cache = declare(CacheType::get(builder.getContext(), getTensorType(part.dims, element),
                                           part.axis, tokens.context));
      if (part.views.empty())
        past.replaceAllUsesWith(
            createRead(builder, past.getLoc(), cache, getElementTypeOrSelf(past)));
      for (ConcatOp concat : part.appends)
        replaceAppend(concat, cache);
      for (const Outcome &outcome : outcomes)
        if (outcome.firstRun)
          writeFirst(cache, outcome, part.views);
    }
    return success();
  }

  /// Attention reads the new positions from the cache too. So it sees them as they are stored,
  /// whether they came in this run or in an earlier one.
  void replaceAppend(ConcatOp concat, Value cache) {
    builder.setInsertionPoint(concat);
    builder.setLoc(concat.getLoc());
    Type element = concat.getType().getElementType();
    Value start = concat.getInputs().front();
    Value values =
        builder.createOrFold<ConcatOp>(concat.getInputs().drop_front(), concat.getAxis());
    Value written = write(cache, values, /*isFirstRun=*/false);
    concat.replaceAllUsesWith(createRead(builder, concat.getLoc(), written, element));
    builder.setInsertionPointAfterValue(cache);
    start.replaceAllUsesWith(createRead(builder, concat.getLoc(), cache, element));
  }

  Value write(Value state, Value values, bool isFirstRun) {
    Type element = getContents(state.getType()).getElementType();
    return createWrite(builder, builder.getLoc(), state,
                       builder.createOrFold<CastOp>(values, element), isFirstRun);
  }

  /// The first run writes a whole present, from which `views` cut the state's part.
  void writeFirst(Value state, const Outcome &outcome, ArrayRef<Operation *> views) {
    Value whole = outcome.value;
    if (whole.getParentBlock() == outcome.firstRun)
      builder.setInsertionPointAfterValue(whole);
    else
      builder.setInsertionPointToStart(outcome.firstRun);
    Dims dims = getDims(past);
    Dim length = 0;
    if (const Dim *positions = llvm::find(dims, tokens.past); positions != dims.end())
      length = getDims(whole)[positions - dims.begin()];
    Value values = builder.createOrFold<ReshapeOp>(whole, tokens.withPast(dims, length));
    for (Operation *view : views) {
      values = cloneMovement(builder, view, values);
      substituteSizes(values.getDefiningOp(),
                      [&](const Dim &size) { return tokens.withPast(size, length).front(); });
    }
    Value written = write(state, values, /*isFirstRun=*/true);

    // The first run's own products then need no packed copy of their own. One of quantized
    // operands must still see that they are.
    if (values != whole || isQuantized(whole))
      return;
    Value read = createRead(builder, builder.getLoc(), written, getElementTypeOrSelf(whole));
    whole.replaceUsesWithIf(read, [&](OpOperand &use) {
      return outcome.firstRun->findAncestorOpInBlock(*use.getOwner()) && onlyMultiplies(use);
    });
  }

  /// Whether the value has the elements of the past, in their order.
  bool isPast(Value value) {
    auto keepsOrder = [](Operation *view) {
      auto slice = dyn_cast<SliceOp>(view);
      return (slice ? slice.getStep() == 1 : isa<ReshapeOp, BroadcastOp>(view)) &&
             product(getDims(view->getResult(0))) == product(getDims(view->getOperand(0)));
    };
    std::optional<SmallVector<Operation *>> views = traceToPast(value);
    return views && llvm::all_of(*views, keepsOrder) &&
           llvm::all_of(halves, [&](Type half) { return half == getElementTypeOrSelf(past); });
  }

  void formState() {
    Dims next = tokens.withPast(getDims(past), tokens.past + tokens.count);
    bool isConstant = next == getDims(past) && llvm::all_of(outcomes, [&](const Outcome &outcome) {
                        return outcome.firstRun || isPast(outcome.value);
                      });
    Value state =
        declare(StateType::get(builder.getContext(), getContents(past.getType())), isConstant);
    past.replaceAllUsesWith(createRead(builder, past.getLoc(), state, getElementTypeOrSelf(past)));
    if (!isConstant) {
      builder.setInsertionPoint(present.getOwner());
      write(state, builder.createOrFold<ReshapeOp>(present.get(), next), /*isFirstRun=*/false);
      return;
    }
    for (const Outcome &outcome : outcomes)
      if (outcome.firstRun && outcome.value != past)
        writeFirst(state, outcome, {});
  }

  /// The states stand at the start of the function, in the order of their pasts.
  Value declare(Type type, bool isConstant = false) {
    Block &body = function.front();
    builder.setInsertionPoint(&*llvm::find_if_not(body, llvm::IsaPred<StateOp>));
    builder.setLoc(past.getLoc());
    return StateOp::create(builder, type, pastName, presentName, isConstant, /*packed=*/false);
  }

  func::FuncOp function;
  BlockArgument past;
  OpOperand &present;
  PositionFormulas &formulas;
  TokenCounts tokens;
  std::string pastName, presentName;
  ImplicitLocOpBuilder builder;
  SmallVector<Outcome> outcomes;
  SmallVector<Part, 2> parts;
  /// The types to which the past is rounded on its way to the present.
  SetVector<Type> halves;
};

} // namespace

static LogicalResult rewrite(func::FuncOp function, void (*populate)(RewritePatternSet &)) {
  RewritePatternSet patterns(function.getContext());
  populate(patterns);
  return applyPatternsGreedily(function, std::move(patterns));
}

LogicalResult generator::formStates(func::FuncOp function) {
  if (failed(rewrite(function, populateUnstackingPatterns)))
    return failure();
  Operation *end = function.front().getTerminator();
  unsigned count = function.getNumResults() - 1, firstPast = function.getNumArguments() - count;
  PositionFormulas formulas(function);
  for (unsigned index : llvm::seq(count))
    if (failed(StateFormer(function, function.getArgument(firstPast + index),
                           end->getOpOperand(1 + index), formulas)
                   .run()))
      return failure();

  end->eraseOperands(1, count);
  llvm::BitVector presents(function.getNumResults(), true), pasts(function.getNumArguments());
  pasts.set(firstPast, pasts.size());
  if (failed(function.eraseResults(presents.reset(0))) ||
      failed(rewrite(function, populateStateCleanupPatterns)))
    return failure();
  for (BlockArgument past : function.getArguments().drop_front(firstPast))
    if (!past.use_empty())
      return emitError(past.user_begin()->getLoc())
             << "input '" << getInputName(function, past.getArgNumber())
             << "' is cut into caches, and so cannot also be read in another way";
  return function.eraseArguments(pasts);
}
