// A value that depends on the tokens is followed forward, with the axes along which it has a row
// for each new token and a key for each token so far. A value that depends only on sizes, such as a
// mask, is compared where it meets those: its element must have the same formula in both kinds of
// run.

#include "quantc/Analysis/Causality.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qc;

/// A score that has had this much added counts as hidden. Exporters add -10,000 or less, and may
/// scale the sum. The exponential of it is zero.
static constexpr double kHiddenScore = -500;

/// A number, if it is known.
using Known = std::optional<double>;

static bool isHidden(Known score) { return score && *score <= kHiddenScore; }

/// What a pointwise op gives, if that is exactly zero or a hidden score.
static Known combine(Operation *op, ArrayRef<Known> x) {
  auto ifHidden = [](Known score) { return isHidden(score) ? score : std::nullopt; };
  bool areKnown = !llvm::is_contained(x, std::nullopt);
  Known result =
      TypeSwitch<Operation *, Known>(op)
          .Case([&](SelectOp) {
            if (x[0])
              return *x[0] != 0 ? x[1] : x[2];
            return x[1] == x[2] ? x[1] : std::nullopt;
          })
          .Case([&](AddOp) { return ifHidden(x[0].value_or(0) + x[1].value_or(0)); })
          .Case([&](SubOp) { return ifHidden(x[0].value_or(0) - x[1].value_or(0)); })
          .Case([&](MulOp) -> Known {
            if (x[0] == 0 || x[1] == 0)
              return 0;
            return areKnown ? ifHidden(*x[0] * *x[1]) : std::nullopt;
          })
          .Case([&](DivOp) { return x[0] == 0  ? 0
                                    : areKnown ? ifHidden(*x[0] / *x[1])
                                               : Known(); })
          .Case([&](MinOp) { return ifHidden(std::min(x[0].value_or(0), x[1].value_or(0))); })
          .Case([&](MaxOp) { return areKnown ? std::max(x[0], x[1]) : std::nullopt; })
          .Case([&](ExpOp) { return isHidden(x[0]) ? 0 : Known(); })
          .Case([&](CastOp cast) {
            return getElementTypeOrSelf(cast.getInput()).isInteger() ||
                           getElementTypeOrSelf(cast).isInteger()
                       ? std::nullopt
                       : x[0];
          })
          // The zero point stands for zero.
          .Case<QuantizeOp, DequantizeOp>([&](Operation *) { return x[0] == 0 ? 0 : Known(); })
          .Default(Known());
  return result == 0 ? result : ifHidden(result);
}

namespace {

/// Where a tensor counts tokens. Its axis may also count other things, `inner` of them for each.
struct Place {
  bool operator==(const Place &other) const { return axis == other.axis && inner == other.inner; }

  int64_t axis;
  Dim inner = 1;
};

/// What is known of a value that depends on the tokens. Each of its elements is as in a run of that
/// row's token alone, unless its key comes after its row.
struct Flow {
  bool hasBoth() const { return row && key; }
  bool counts(int64_t axis) const { return isAlong(row, axis) || isAlong(key, axis); }
  static bool isAlong(const std::optional<Place> &place, int64_t axis) {
    return place && place->axis == axis;
  }

  std::optional<Place> row, key;
  /// What the elements of later keys are: exactly zero, or a hidden score.
  Known later = std::nullopt;
  /// Whether the value belongs to the last token, and so may have read every key.
  bool isLast = false;
  /// The number of other scores that stand before the keys.
  Dim sinks = 0;
};

using Result = std::optional<Flow>;

class CausalityProof {
public:
  CausalityProof(func::FuncOp function, PositionFormulas &formulas, const DenseSet<Value> &settled)
      : function(function), formulas(formulas), settled(settled) {}

  bool holds() {
    flows[function.getArgument(0)] = {Place{0}, std::nullopt};
    if (!visit(function.front()))
      return false;
    auto isKnown = [&](OpOperand &result) {
      Result flow = find(result.get());
      return flow && !flow->row && (result.getOperandNumber() == 0 || !flow->isLast);
    };
    return llvm::all_of(function.front().getTerminator()->getOpOperands(), isKnown);
  }

private:
  Result find(Value value) const {
    auto found = flows.find(value);
    return found == flows.end() ? std::nullopt : Result(found->second);
  }

  /// Whether the value is the same in all runs between two switches.
  bool isFixed(Value value) const { return fixed.contains(value); }

  bool mentionsTokens(const Dim &size) const {
    bool mentions = false;
    formulas.respell(size).walk([&](const Dim::Atom &atom) {
      mentions |= Dim(atom) == formulas.count || Dim(atom) == formulas.total;
    });
    return mentions;
  }

  bool hasOpenAttribute(Operation *op) const {
    return llvm::any_of(op->getAttrDictionary(), [&](NamedAttribute attribute) {
      auto isOpen = [&](const Dim &size) { return mentionsTokens(size); };
      if (auto one = dyn_cast<DimAttr>(attribute.getValue()))
        return isOpen(one.getValue());
      auto list = dyn_cast<DimsAttr>(attribute.getValue());
      return list && llvm::any_of(list.toDims(), isOpen);
    });
  }

  bool visit(Block &block) {
    return llvm::all_of(block.without_terminator(), [&](Operation &op) { return visit(&op); });
  }

  bool visit(Operation *op) {
    if (auto branch = dyn_cast<IfOp>(op))
      return visitBranch(branch);
    if (isa<RequireOp>(op))
      return true;
    if (op->getNumRegions() > 0 || op->getNumResults() != 1)
      return false;
    Value result = op->getResult(0);
    auto hasTokens = [&](Value x) { return isa<BlockArgument>(x) || flows.contains(x); };
    if (llvm::none_of(op->getOperands(), hasTokens)) {
      if (settled.contains(result) ||
          (llvm::all_of(op->getOperands(), [&](Value x) { return isFixed(x); }) &&
           !isa<SeedOp>(op) && !hasOpenAttribute(op) && !mentionsTokens(product(getDims(result)))))
        fixed.insert(result);
      return true;
    }
    Result flow = follow(op);
    if (!flow || (flow->isLast && flow->row))
      return false;
    if (!flow->hasBoth())
      flow->later.reset();
    flows[result] = *flow;
    // No other size may depend on the run.
    Dims dims = formulas.getSizes(result);
    if (flow->key)
      dims[flow->key->axis] = dims[flow->key->axis] - flow->sinks;
    Dim counted = (flow->row ? formulas.count : 1) * (flow->key ? formulas.total : 1);
    return product(dims).divideExactly(counted).value_or(formulas.count).getConstant().has_value();
  }

  bool visitBranch(IfOp op) {
    Block &first = op.getThenRegion().front(), &second = op.getElseRegion().front();
    if (find(op.getCondition()) || !visit(first) || !visit(second))
      return false;
    for (auto [result, a, b] : llvm::zip_equal(op.getResults(), first.back().getOperands(),
                                               second.back().getOperands())) {
      Result x = find(a), y = find(b);
      if (isa<BlockArgument>(a) || isa<BlockArgument>(b))
        return false;
      if (!x && !y) {
        if (isFixed(op.getCondition()) && isFixed(a) && isFixed(b))
          fixed.insert(result);
        continue;
      }
      if (!x || !y || !isFixed(op.getCondition()) ||
          std::tie(x->row, x->key, x->later, x->isLast, x->sinks) !=
              std::tie(y->row, y->key, y->later, y->isLast, y->sinks))
        return false;
      flows[result] = *x;
    }
    return true;
  }

  Result follow(Operation *op) {
    auto isState = [&](Value x) { return isa<BlockArgument>(x) && !flows.contains(x); };
    if (llvm::any_of(op->getOperands(), isState))
      return followAppend(dyn_cast<ConcatOp>(op));
    if (!isa<SliceOp>(op) && hasOpenAttribute(op))
      return std::nullopt;
    return TypeSwitch<Operation *, Result>(op)
        .Case([&](ReshapeOp view) { return followReshape(view); })
        .Case([&](SliceOp view) { return followSlice(view); })
        .Case([&](ConcatOp concat) { return followConcat(concat); })
        .Case([&](GatherOp gather) { return followGather(gather); })
        .Case([&](BatchMatmulOp product) { return followProduct(product); })
        .Case([&](BroadcastOp view) {
          return shift(*find(view.getInput()), 0, getRank(view) - getRank(view.getInput()));
        })
        .Case([&](TransposeOp view) {
          Flow flow = *find(view.getInput());
          for (std::optional<Place> *place : {&flow.row, &flow.key})
            if (*place)
              (*place)->axis = llvm::find(view.getPerm(), (*place)->axis) - view.getPerm().begin();
          return flow;
        })
        .Case<DenseOp, BlockDenseOp, SoftmaxOp, LayerNormOp, TopKOp>(
            [&](Operation *) { return followAlong(op, getRank(op->getOperand(0)) - 1); })
        .Default([&](Operation *) {
          if (op->hasTrait<Reduction>() || isa<RunningSumOp>(op))
            return followAlong(op, getAxis(op));
          return op->hasTrait<Pointwise>() ? followPointwise(op) : std::nullopt;
        });
  }

  /// Moves the axes from `first` on.
  static Flow shift(Flow flow, int64_t first, int64_t distance) {
    for (std::optional<Place> *place : {&flow.row, &flow.key})
      if (*place && (*place)->axis >= first)
        (*place)->axis += distance;
    return flow;
  }

  /// False if the two count tokens in different places.
  static bool join(Flow &joined, const Flow &other) {
    if ((joined.row && other.row && !(joined.row == other.row)) || other.sinks != 0 ||
        (joined.key && other.key && !(joined.key == other.key)))
      return false;
    joined = {other.row ? other.row : joined.row, other.key ? other.key : joined.key, std::nullopt,
              joined.isLast || other.isLast};
    return true;
  }

  /// A state followed by the new rows has a key for each token.
  Result followAppend(ConcatOp op) {
    if (!op || op.getInputs().size() != 2)
      return std::nullopt;
    auto state = dyn_cast<BlockArgument>(op.getInputs()[0]);
    Result fresh = find(op.getInputs()[1]);
    if (!state || state.getArgNumber() == 0 || !fresh || fresh->key ||
        !(fresh->row == Place{op.getAxis()}))
      return std::nullopt;
    return Flow{std::nullopt, fresh->row};
  }

  Result followReshape(ReshapeOp op) {
    Flow flow = *find(op.getInput());
    Dims from = formulas.getSizes(op.getInput()), to = formulas.getSizes(op);
    auto move = [&](std::optional<Place> &place, const Dim &size) {
      if (!place)
        return true;
      Dim stride = place->inner * product(ArrayRef(from).drop_front(place->axis + 1));
      for (int64_t axis : llvm::seq(getRank(op))) {
        std::optional<Dim> inner = stride.divideExactly(product(ArrayRef(to).drop_front(axis + 1)));
        if (inner && to[axis].divideExactly(*inner * size)) {
          place = Place{axis, *inner};
          return true;
        }
      }
      return false;
    };
    if (flow.sinks != 0 || !move(flow.row, formulas.count) || !move(flow.key, formulas.total) ||
        (flow.hasBoth() && flow.row->axis == flow.key->axis))
      return std::nullopt;
    return flow;
  }

  Result followSlice(SliceOp op) {
    Flow flow = *find(op.getInput());
    int64_t axis = op.getAxis();
    Dim start = formulas.respell(op.getStart().getValue()), size = formulas.getSizes(op)[axis];
    Dim whole = formulas.getSizes(op.getInput())[axis];
    if (!flow.counts(axis))
      return start.getConstant() ? Result(flow) : std::nullopt;
    if (Flow::isAlong(flow.row, axis) && whole == formulas.count && start == whole - 1 && size == 1)
      return Flow{std::nullopt, flow.key, std::nullopt, /*isLast=*/true, flow.sinks};
    Dim first = Flow::isAlong(flow.key, axis) ? std::exchange(flow.sinks, 0) : 0;
    return start == first && size == whole - first && op.getStep() == 1 ? Result(flow)
                                                                        : std::nullopt;
  }

  Result followConcat(ConcatOp op) {
    Flow flow;
    for (Value input : op.getInputs())
      if (Result own = find(input); own && !join(flow, *own))
        return std::nullopt;
    Flow others = flow;
    if (flow.counts(op.getAxis())) {
      Result scores = find(op.getInputs().back());
      Dim sinks = getDims(op.getInputs().front())[op.getAxis()];
      if (op.getInputs().size() != 2 || !scores || !(scores->key == Place{op.getAxis()}) ||
          !sinks.getConstant())
        return std::nullopt;
      flow = *scores;
      flow.sinks = sinks;
      others.key.reset();
    }
    for (Value input : op.getInputs())
      if (!find(input) && !isSameAlone(input, others, 0))
        return std::nullopt;
    return flow;
  }

  Result followGather(GatherOp op) {
    if (Result indices = find(op.getIndices()); indices && isFixed(op.getInput())) {
      indices->later.reset();
      return shift(*indices, 0, op.getAxis());
    }
    Result input = find(op.getInput());
    if (!input || input->counts(op.getAxis()) || !isFixed(op.getIndices()))
      return std::nullopt;
    return shift(*input, op.getAxis(), getRank(op.getIndices()) - 1);
  }

  /// For an op that combines the elements along one axis of its first operand.
  Result followAlong(Operation *op, int64_t axis) {
    Result flow = find(op->getOperand(0));
    if (!flow || Flow::isAlong(flow->row, axis) ||
        !llvm::all_of(op->getOperands().drop_front(), [&](Value x) { return isFixed(x); }))
      return std::nullopt;
    if (!flow->counts(axis)) {
      flow->later.reset();
      return flow;
    }
    bool ignoresLater = isa<SumOp>(op) ? flow->later == 0 : isHidden(flow->later);
    if (!isa<SumOp, ReduceMaxOp, SoftmaxOp>(op) || (flow->row && !ignoresLater))
      return std::nullopt;
    if (isa<SoftmaxOp>(op))
      return Flow{flow->row, flow->key, 0, !flow->row, flow->sinks};
    return Flow{flow->row, std::nullopt, std::nullopt, !flow->row};
  }

  Result followProduct(BatchMatmulOp op) {
    int64_t rank = getRank(op);
    SmallVector<Flow, 2> sides;
    for (Value operand : op->getOperands()) {
      Result flow = sides.size() < 2 ? find(operand) : std::nullopt;
      if (!flow && !isFixed(operand))
        return std::nullopt;
      sides.push_back(shift(flow.value_or(Flow()), 0, rank - getRank(operand)));
    }
    Flow &lhs = sides[0], &rhs = sides[1];
    if (lhs.counts(rank - 1) || rhs.counts(rank - 2)) {
      if (!(lhs.key == Place{rank - 1}) || !(rhs.key == Place{rank - 2}) || rhs.row ||
          (lhs.row && lhs.later != 0))
        return std::nullopt;
      lhs.key = rhs.key = std::nullopt;
      lhs.isLast = !lhs.row;
    }
    Flow flow;
    return join(flow, lhs) && join(flow, rhs) ? Result(flow) : std::nullopt;
  }

  Result followPointwise(Operation *op) {
    Flow flow;
    for (OpOperand &use : op->getOpOperands())
      if (Result own = find(use.get()); own && !join(flow, shift(*own, 0, getFirstResultAxis(use))))
        return std::nullopt;
    SmallVector<Known> laters, diagonals;
    for (OpOperand &use : op->getOpOperands()) {
      Result own = find(use.get());
      int64_t axis = getFirstResultAxis(use);
      if (!own && !isSameAlone(use.get(), flow, axis))
        return std::nullopt;
      if (!flow.hasBoth())
        continue;
      PositionFormulas::Run run = {p, r + k + 2 + following};
      auto atKey = [&](const Dim &key) {
        return evaluate(use.get(), flow, axis, run, r, key).constant;
      };
      laters.push_back(own ? own->later : atKey(p + r + 1 + k));
      diagonals.push_back(own ? std::nullopt : atKey(p + r));
    }
    // If a token's own key is hidden too, all its keys may be, and then they all count alike.
    if (flow.hasBoth() && !isHidden(combine(op, diagonals)))
      flow.later = combine(op, laters);
    return flow;
  }

  /// The element of an operand that meets one row and one key of `flow`.
  Formula evaluate(Value operand, const Flow &flow, int64_t firstAxis,
                   const PositionFormulas::Run &run, const Dim &row, const Dim &key) {
    PositionFormulas::Index index;
    for (const Dim &size : formulas.getSizes(operand)) {
      int64_t axis = firstAxis + llvm::size(index);
      auto any = [&](StringRef part) { return Dim::symbol((part + Twine(axis)).str()); };
      PositionFormulas::Position &position = index.emplace_back();
      bool isRow = Flow::isAlong(flow.row, axis);
      if (size == 1 || !flow.counts(axis)) {
        position.push_back({size == 1 ? 0 : any("axis "), size});
        continue;
      }
      Dim inner = (isRow ? flow.row : flow.key)->inner;
      Dim tokens = isRow ? formulas.count : formulas.total;
      Dim outer = size.divideExactly(inner * tokens).value_or(0);
      position = {{outer == 1 ? 0 : any("outer "), outer},
                  {isRow ? row : key, tokens},
                  {inner == 1 ? 0 : any("inner "), inner}};
    }
    return formulas.evaluate(operand, index, run);
  }

  /// Whether an operand that follows from sizes gives each token what a run of it alone would.
  bool isSameAlone(Value operand, const Flow &flow, int64_t firstAxis) {
    if (isFixed(operand))
      return true;
    // Symbols are never negative, so these cover a key in the past, an earlier new key, and the
    // token's own.
    struct Case {
      Dim past, row, key;
    };
    for (const auto &[past, row, key] :
         {Case{k + 1 + p, r, k}, Case{p, k + 1 + r, p + k}, Case{p, r, p + r}}) {
      Dim alone = flow.row || flow.isLast ? past + row : key;
      Dim count = row + 1 + (flow.isLast ? 0 : following);
      if (evaluate(operand, flow, firstAxis, {past, count}, row, key).text !=
          evaluate(operand, flow, firstAxis, {alone, 1}, 0, key).text)
        return false;
    }
    return true;
  }

  func::FuncOp function;
  PositionFormulas &formulas;
  const DenseSet<Value> &settled;
  DenseMap<Value, Flow> flows;
  DenseSet<Value> fixed;
  const Dim p = Dim::symbol("some past"), r = Dim::symbol("some row"), k = Dim::symbol("some key"),
            following = Dim::symbol("following");
};

} // namespace

bool qc::isCausal(func::FuncOp generator, PositionFormulas &formulas,
                  const DenseSet<Value> &settled) {
  return CausalityProof(generator, formulas, settled).holds();
}
