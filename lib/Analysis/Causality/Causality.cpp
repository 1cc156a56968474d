// Compares two runs of a generator: one of several new tokens, and one of a single token after the
// same earlier ones. Each value is of one of three kinds.
//
// - It depends on the tokens. Then the proof follows its *query* axis, which has a position for
//   each new token, and its *key* axis, which has one for each token so far.
// - It is invariant, as weights are.
// - It depends on the sizes, as a mask or the angles of a rotary embedding do. Where it meets a
//   value of the first kind, its element must have the same formula in both runs.
//
// An op whose AxisMap leaves the query and key axes independent needs no rule here. The few ops
// that may mix them are listed in `followMixing`.

#include "quantc/Analysis/Causality.h"

#include "HiddenScores.h"
#include "Histories.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "quantc/Interpreter/Interpreter.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::causality;

namespace {

/// An axis that counts tokens. A reshape may have merged other axes into it, and `inner` is the
/// product of those that come after the tokens.
struct TokenAxis {
  bool operator==(const TokenAxis &other) const {
    return axis == other.axis && inner == other.inner;
  }

  int64_t axis;
  Dim inner = 1;
};

/// What is known of a value that depends on the tokens. Each element is as in a run of its query's
/// token alone, unless its key comes after its query.
struct TokenFacts {
  static bool isAlong(const std::optional<TokenAxis> &tokens, int64_t axis) {
    return tokens && tokens->axis == axis;
  }
  bool countsTokens(int64_t axis) const { return isAlong(query, axis) || isAlong(key, axis); }
  bool hasScores() const { return query && key; }

  std::optional<TokenAxis> query, key;
  /// The value of the elements whose key comes after their query: zero, or a hidden score.
  MaybeNumber masked = std::nullopt;
  /// Whether the value belongs to the last token, and so may have read every key.
  bool isLast = false;
  /// The number of attention sinks, which are extra scores that stand before those of the keys.
  Dim sinks = 0;
};

/// Nothing if the proof fails.
using Result = std::optional<TokenFacts>;

class CausalityProof {
public:
  CausalityProof(func::FuncOp function, PositionFormulas &formulas)
      : function(function), formulas(formulas), histories(function) {}

  bool holds() {
    known[function.getArgument(0)] = {TokenAxis{0}, std::nullopt};
    if (!visit(function.front()))
      return false;
    Result logits = find(function.front().getTerminator()->getOperand(0));
    return logits && !logits->query;
  }

private:
  /// Nothing if the value does not depend on the tokens.
  Result find(Value value) const {
    auto found = known.find(value);
    return found == known.end() ? std::nullopt : Result(found->second);
  }

  /// Whether the value is the same in all runs between two switches.
  bool isInvariant(Value value) const { return invariants.contains(value); }
  bool areInvariant(ValueRange values) const {
    return llvm::all_of(values, [&](Value value) { return isInvariant(value); });
  }

  bool variesWithRun(const Dim &size) const {
    Dim normal = formulas.normalize(size);
    return llvm::any_of(runSymbols, [&](const Dim &symbol) { return normal.mentions(symbol); });
  }

  bool visit(Block &block) {
    return llvm::all_of(block.without_terminator(), [&](Operation &op) { return visit(&op); });
  }

  bool visit(Operation *op) {
    if (auto branch = dyn_cast<IfOp>(op))
      return visitBranch(branch);
    if (isa<RequireOp>(op) || histories.bookkeeping.contains(op))
      return true;
    if (auto attention = dyn_cast<LinearAttentionOp>(op))
      return visitLinearAttention(attention);
    // Nothing is proved of any other state that runs replace.
    if (auto state = dyn_cast<StateOp>(op))
      return isa<CacheType>(state.getType());
    if (histories.concats.contains(op) || llvm::any_of(op->getOperands(), [&](Value operand) {
          return axesWithHistory.contains(operand);
        }))
      return visitHistory(op);
    if (op->getNumRegions() > 0 || op->getNumResults() != 1)
      return false;
    Value result = op->getResult(0);
    auto hasTokens = [&](Value x) { return isa<BlockArgument>(x) || known.contains(x); };
    if (!isStateOp(op) && llvm::none_of(op->getOperands(), hasTokens)) {
      bool varies = isa<SeedOp>(op) || variesWithRun(product(getDims(result)));
      op->getAttrDictionary().walk([&](DimAttr size) { varies |= variesWithRun(size.getValue()); });
      if (formulas.isSwitched(result) || (!varies && areInvariant(op->getOperands())))
        invariants.insert(result);
      return true;
    }
    Result facts = follow(op);
    if (!facts || (facts->isLast && facts->query))
      return false;
    if (!facts->hasScores())
      facts->masked.reset();
    known[result] = *facts;
    // Apart from the queries and the keys, the result's sizes must be constants.
    Dims sizes = formulas.getSizes(result);
    if (facts->key)
      sizes[facts->key->axis] = sizes[facts->key->axis] - facts->sinks;
    Dim tokens = (facts->query ? formulas.count : 1) * (facts->key ? formulas.total : 1);
    std::optional<Dim> others = product(sizes).divideExactly(tokens);
    return others && others->getConstant();
  }

  /// Each token may read the positions that a history puts before it, and its own.
  bool visitHistory(Operation *op) {
    if (histories.concats.contains(op)) {
      Result fresh = find(op->getOperand(1));
      axesWithHistory[op->getResult(0)] = getAxis(op);
      return fresh && !fresh->key && fresh->query == TokenAxis{getAxis(op)} &&
             formulas.getSizes(op->getOperand(1))[getAxis(op)] == formulas.count;
    }
    if (!isa<TransposeOp, SliceOp, ConvOp>(op) || !areInvariant(op->getOperands().drop_front()))
      return false;
    int64_t axis = axesWithHistory.at(op->getOperand(0));
    Value result = op->getResult(0);
    if (auto transpose = dyn_cast<TransposeOp>(op)) {
      axesWithHistory[result] = invertPermutationVector(transpose.getPerm())[axis];
      return true;
    }
    // With a position for each token and steps of one, no window reaches past its token.
    known[result] = {TokenAxis{axis}, std::nullopt};
    if (formulas.getSizes(result)[axis] != formulas.count)
      return false;
    if (auto slice = dyn_cast<SliceOp>(op))
      return slice.getAxis() == axis && slice.getStep() == 1 &&
             slice.getStart().getValue().getConstant();
    return axis > 0 && axis < getRank(result) - 1 && cast<ConvOp>(op).getSteps()[axis - 1] == 1;
  }

  /// The op takes the tokens in turn, so it may stop after any of them if its state is kept.
  bool visitLinearAttention(LinearAttentionOp op) {
    TokenAxis tokens = {getRank(op.getValues()) - 2};
    known[op.getOutputs()] = {tokens, std::nullopt};
    auto isPerToken = [&](Value operand) {
      if (Result facts = find(operand))
        return facts->query == tokens && !facts->key;
      auto repeat = operand.getDefiningOp<BroadcastOp>();
      return operand == op.getState() ||
             (repeat && getRank(repeat.getInput()) == 0 && isInvariant(repeat.getInput()));
    };
    return histories.recurrences.contains(op) && llvm::all_of(op.getOperands(), isPerToken) &&
           formulas.getSizes(op.getValues())[tokens.axis] == formulas.count;
  }

  bool visitBranch(IfOp op) {
    Block &first = op.getThenRegion().front(), &second = op.getElseRegion().front();
    if (find(op.getCondition()) || !visit(first) || !visit(second) ||
        (!isInvariant(op.getCondition()) && !collectOps<CacheAppendOp>(op).empty()))
      return false;
    for (auto [result, a, b] : llvm::zip_equal(op.getResults(), first.back().getOperands(),
                                               second.back().getOperands())) {
      Result x = find(a), y = find(b);
      if (isa<BlockArgument>(a) || isa<BlockArgument>(b))
        return false;
      if (!x && !y) {
        if (areInvariant({op.getCondition(), a, b}))
          invariants.insert(result);
        continue;
      }
      if (!x || !y || !isInvariant(op.getCondition()) ||
          std::tie(x->query, x->key, x->masked, x->isLast, x->sinks) !=
              std::tie(y->query, y->key, y->masked, y->isLast, y->sinks))
        return false;
      known[result] = *x;
    }
    for (Region &region : op->getRegions())
      for (const auto &[symbol, size] : op.getBindings(region))
        if (!isInvariant(op.getCondition()) || variesWithRun(size))
          runSymbols.insert(Dim::symbol(symbol));
    return true;
  }

  Result follow(Operation *op) {
    if (auto append = dyn_cast<CacheAppendOp>(op))
      return followAppend(append);
    if (auto read = dyn_cast<CacheReadOp>(op))
      return find(read.getSource());
    if (llvm::any_of(op->getOperands(), [&](Value x) { return isa<BlockArgument>(x) && !find(x); }))
      return std::nullopt;
    if (auto lookup = dyn_cast<GatherOp>(op); lookup && rowWidths.contains(lookup.getIndices()))
      return followRowLookup(lookup);
    if (auto sum = dyn_cast<AddOp>(op))
      if (Result indices = findRowIndices(sum))
        return indices;
    std::optional<AxisMap> map = findAxisMap(op);
    if (!map)
      return std::nullopt;
    auto mixesTokens = [&](OpOperand &use) {
      TokenFacts facts = find(use.get()).value_or(TokenFacts());
      return llvm::any_of(llvm::seq(getRank(use.get())), [&](int64_t axis) {
        return facts.countsTokens(axis) && !map->getResultAxis(use.getOperandNumber(), axis);
      });
    };
    return llvm::any_of(op->getOpOperands(), mixesTokens) ? followMixing(op)
                                                          : followIndependent(op, *map);
  }

  /// A cache with the new tokens appended has a key for each token so far.
  Result followAppend(CacheAppendOp op) {
    Result fresh = find(op.getValues());
    if (!fresh || fresh->key || !(fresh->query == TokenAxis{op.getAxis()}))
      return std::nullopt;
    return TokenFacts{std::nullopt, fresh->query};
  }

  // A router looks up the scores of each token's best experts in that token's row. Importers write
  // this as `gather(flat rows, token * width + gather(iota(width), columns))`.

  /// Such indices differ from run to run, so they pass only if they serve nothing but lookups.
  Result findRowIndices(AddOp op) {
    auto columns = op.getRhs().getDefiningOp<GatherOp>();
    Result facts = columns ? find(columns) : std::nullopt;
    auto isIndices = [](OpOperand &use) {
      return isa<GatherOp>(use.getOwner()) && use.getOperandNumber() == 1;
    };
    if (!facts || !facts->query || facts->key || find(op.getLhs()) ||
        getDims(columns) != getDims(op) || !llvm::all_of(op->getUses(), isIndices))
      return std::nullopt;
    std::optional<Tensor> numbers = evaluateConstant(columns.getInput());
    int64_t width = numbers ? numbers->size() : 0;
    if (!numbers ||
        !numbers->allOf([&](double x) { return x >= 0 && x < static_cast<double>(width); }) ||
        evaluate(op.getLhsMutable(), *facts, {p, q + 1 + following}, q, k).integer != q * width)
      return std::nullopt;
    rowWidths[op] = width;
    return facts;
  }

  Result followRowLookup(GatherOp op) {
    Result rows = find(op.getInput());
    int64_t width = rowWidths.at(op.getIndices());
    bool hasOwnRows = rows && !rows->key && rows->query == TokenAxis{0, width} &&
                      formulas.getSizes(op.getInput()) == Dims{formulas.count * width};
    return hasOwnRows ? find(op.getIndices()) : std::nullopt;
  }

  // Ops that treat each token alone.

  /// Adds an operand's token axis to those of the result. False if the result already counts these
  /// tokens along another axis.
  static bool merge(std::optional<TokenAxis> &merged, std::optional<TokenAxis> own,
                    const AxisMap &map, unsigned operand) {
    if (!own)
      return true;
    own->axis = *map.getResultAxis(operand, own->axis);
    if (!merged)
      merged = own;
    return merged == own;
  }

  Result followIndependent(Operation *op, const AxisMap &map) {
    if (!hasConstantAttributes(op))
      return std::nullopt;
    TokenFacts facts;
    for (auto [number, operand] : llvm::enumerate(op->getOperands())) {
      Result own = find(operand);
      if (!own)
        continue;
      if (!merge(facts.query, own->query, map, number) || !merge(facts.key, own->key, map, number))
        return std::nullopt;
      facts.isLast |= own->isLast;
      facts.sinks = facts.sinks + own->sinks;
    }
    // Sinks shift the keys, which would then meet the wrong elements of another operand.
    auto varies = [&](Value operand) { return !isInvariant(operand); };
    if (facts.sinks != 0 && llvm::count_if(op->getOperands(), varies) > 1)
      return std::nullopt;
    for (OpOperand &use : op->getOpOperands())
      if (!find(use.get()) && !isSameAlone(use, facts))
        return std::nullopt;

    if (Result input = find(op->getOperand(0)); input && isa<ViewOpInterface, GatherOp>(op))
      facts.masked = input->masked;
    else if (facts.hasScores() && op->hasTrait<Pointwise>())
      facts.masked = findMasked(op, facts);
    return facts;
  }

  /// What a pointwise op gives for the keys that come after their query.
  MaybeNumber findMasked(Operation *op, const TokenFacts &facts) {
    PositionFormulas::Run run = {p, q + k + 2 + following};
    SmallVector<MaybeNumber> atLaterKey, atOwnKey;
    for (OpOperand &use : op->getOpOperands()) {
      Result own = find(use.get());
      auto atKey = [&](const Dim &key) { return evaluate(use, facts, run, q, key).constant; };
      atLaterKey.push_back(own ? own->masked : atKey(p + q + 1 + k));
      atOwnKey.push_back(own ? std::nullopt : atKey(p + q));
    }
    // If a query's own key is hidden too, all its keys may be. A softmax then weighs them alike.
    return isHidden(foldMasked(op, atOwnKey)) ? std::nullopt : foldMasked(op, atLaterKey);
  }

  /// Whether an operand that does not depend on the tokens gives each token what a run of that
  /// token alone would. `facts` are those of its user's result.
  bool isSameAlone(OpOperand &use, const TokenFacts &facts) {
    if (isInvariant(use.get()))
      return true;
    // Symbols are never negative, so these cover a key in the past, an earlier new key, and the
    // query's own.
    struct Case {
      Dim past, query, key;
    };
    for (const auto &[past, query, key] :
         {Case{k + 1 + p, q, k}, Case{p, k + 1 + q, p + k}, Case{p, q, p + q}}) {
      Dim pastAlone = facts.query || facts.isLast ? past + query : key;
      Dim count = query + 1 + (facts.isLast ? 0 : following);
      if (evaluate(use, facts, {past, count}, query, key).text !=
          evaluate(use, facts, {pastAlone, 1}, 0, key).text)
        return false;
    }
    return true;
  }

  /// What the element of the user's result at one query and one key reads of an operand.
  Formula evaluate(OpOperand &use, const TokenFacts &facts, const PositionFormulas::Run &run,
                   const Dim &query, const Dim &key) {
    return formulas.evaluate(use, makeIndex(use.getOwner()->getResult(0), facts, query, key), run);
  }

  /// The index of any element that belongs to this query and this key.
  Index makeIndex(Value value, const TokenFacts &facts, const Dim &query, const Dim &key) const {
    Index index;
    for (const Dim &size : formulas.getSizes(value)) {
      int64_t axis = llvm::size(index);
      auto any = [&](StringRef part, const Dim &count) {
        return Digit{count == 1 ? 0 : Dim::symbol((part + Twine(axis)).str()), count};
      };
      if (!facts.countsTokens(axis)) {
        index.push_back({any("axis ", size)});
        continue;
      }
      bool isQuery = TokenFacts::isAlong(facts.query, axis);
      Dim inner = (isQuery ? facts.query : facts.key)->inner;
      Digit token = isQuery ? Digit{query, formulas.count} : Digit{key, formulas.total};
      Dim outer = size.divideExactly(inner * token.size).value_or(0);
      index.push_back({any("outer ", outer), token, any("inner ", inner)});
    }
    return index;
  }

  // Ops that mix the positions of a token axis.

  Result followMixing(Operation *op) {
    return TypeSwitch<Operation *, Result>(op)
        .Case([&](ReshapeOp view) { return followReshape(view); })
        .Case([&](SliceOp view) { return followSlice(view); })
        .Case([&](ConcatOp concat) { return followSinks(concat); })
        .Case([&](BatchMatmulOp product) { return followAttention(product); })
        .Case<SumOp, ReduceMaxOp, SoftmaxOp>([&](Operation *) { return followReduction(op); })
        .Default(Result());
  }

  /// Where a digit lies in an index, if a reshape has left it whole.
  static std::optional<TokenAxis> locate(const Digit &token, const Index &index) {
    for (auto [axis, position] : llvm::zip(llvm::seq(kMaxRank), index)) {
      Dim inner = 1;
      for (const Digit &digit : llvm::reverse(position)) {
        if (digit == token)
          return TokenAxis{axis, inner};
        inner = inner * digit.size;
      }
    }
    return std::nullopt;
  }

  Result followReshape(ReshapeOp op) {
    TokenFacts from = *find(op.getInput()), to = from;
    std::optional<Index> index =
        reshapeIndex(makeIndex(op.getInput(), from, q, k), formulas.getSizes(op));
    if (!index || from.sinks != 0)
      return std::nullopt;
    to.query = locate({q, formulas.count}, *index);
    to.key = locate({k, formulas.total}, *index);
    if ((from.query && !to.query) || (from.key && !to.key) ||
        (to.hasScores() && to.query->axis == to.key->axis))
      return std::nullopt;
    return to;
  }

  /// A slice may take the last query, or drop the sinks.
  Result followSlice(SliceOp op) {
    TokenFacts facts = *find(op.getInput());
    int64_t axis = op.getAxis();
    Dim start = formulas.normalize(op.getStart().getValue()), size = formulas.getSizes(op)[axis];
    Dim whole = formulas.getSizes(op.getInput())[axis];
    if (TokenFacts::isAlong(facts.query, axis) && whole == formulas.count && start == whole - 1 &&
        size == 1)
      return TokenFacts{std::nullopt, facts.key, std::nullopt, /*isLast=*/true, facts.sinks};
    Dim first = TokenFacts::isAlong(facts.key, axis) ? std::exchange(facts.sinks, 0) : 0;
    return start == first && size == whole - first && op.getStep() == 1 ? Result(facts)
                                                                        : std::nullopt;
  }

  /// A constant number of sinks may be put before the scores of the keys.
  Result followSinks(ConcatOp op) {
    OpOperand &sinks = op->getOpOperand(0);
    Result scores = find(op.getInputs().back());
    Dim count = getDims(sinks.get())[op.getAxis()];
    if (op.getInputs().size() != 2 || !scores || !(scores->key == TokenAxis{op.getAxis()}) ||
        scores->sinks != 0 || !count.getConstant())
      return std::nullopt;
    TokenFacts eachSink = {scores->query, std::nullopt, std::nullopt, scores->isLast};
    Result own = find(sinks.get());
    if (own ? !(own->query == scores->query) || own->key : !isSameAlone(sinks, eachSink))
      return std::nullopt;
    scores->isLast |= own && own->isLast;
    scores->sinks = count;
    return scores;
  }

  /// A query may combine all keys if the later ones count for nothing.
  Result followReduction(Operation *op) {
    TokenFacts facts = *find(op->getOperand(0));
    int64_t axis = findAxis(op).value_or(getRank(op->getOperand(0)) - 1);
    bool ignoresLater = isa<SumOp>(op) ? facts.masked == 0 : isHidden(facts.masked);
    if (TokenFacts::isAlong(facts.query, axis) || (facts.query && !ignoresLater))
      return std::nullopt;
    if (isa<SoftmaxOp>(op))
      return TokenFacts{facts.query, facts.key, 0, !facts.query, facts.sinks};
    return TokenFacts{facts.query, std::nullopt, std::nullopt, !facts.query};
  }

  /// The product of attention's weights and values sums over the keys, so the later ones must have
  /// a weight of zero.
  Result followAttention(BatchMatmulOp op) {
    int64_t rank = getRank(op);
    Result weights = find(op.getLhs()), values = find(op.getRhs());
    if (!weights || !values || !(weights->key == TokenAxis{rank - 1}) ||
        !(values->key == TokenAxis{rank - 2}) || values->query || weights->sinks != 0 ||
        values->sinks != 0 || (weights->query && weights->masked != 0) ||
        !areInvariant(op->getOperands().drop_front(2)))
      return std::nullopt;
    return TokenFacts{weights->query, std::nullopt, std::nullopt,
                      !weights->query || values->isLast};
  }

  func::FuncOp function;
  PositionFormulas &formulas;
  Histories histories;
  DenseMap<Value, TokenFacts> known;
  /// The values that have a history before the new tokens, each with that axis.
  DenseMap<Value, int64_t> axesWithHistory;
  /// The indices that findRowIndices has found, each with the width of its rows.
  DenseMap<Value, int64_t> rowWidths;
  DenseSet<Value> invariants;
  /// The symbols whose values may differ from run to run.
  std::set<Dim> runSymbols = {formulas.count, formulas.total};
  /// Free symbols, from which the proof builds the length of any past, any query and key, and any
  /// number of tokens that follow the query in its run.
  const Dim p = Dim::symbol("some past"), q = Dim::symbol("some query"),
            k = Dim::symbol("some key"), following = Dim::symbol("following");
};

} // namespace

bool qc::isCausal(func::FuncOp generator, PositionFormulas &formulas) {
  return CausalityProof(generator, formulas).holds();
}
