// What importers learn about symbolic sizes from the model's own ops: that two are equal, or that
// they broadcast.

#include "quantc/Builder/ModelBuilder.h"

using namespace mlir;
using namespace mlir::qc;

void qc::addRequirement(func::FuncOp function, Location loc, const Dim &margin,
                        const Twine &message) {
  if (margin.isKnownNonNegative())
    return;
  auto builder = OpBuilder::atBlockBegin(&function.front());
  RequireOp::create(builder, loc, DimAttr::get(function.getContext(), margin),
                    builder.getStringAttr(message));
}

/// Whether a minimum or maximum is replaced by one of its operands.
static bool picksOperand(const Dim::Atom &atom, const Dim &value) {
  using Kind = Dim::Atom::Kind;
  return (atom.kind == Kind::Min || atom.kind == Kind::Max) &&
         (value == *atom.lhs || value == *atom.rhs);
}

/// Ranks the replacements: those that pick an operand first, then the sizes of joins, and then the
/// symbols of later inputs.
static std::tuple<int, unsigned, unsigned>
rankReplacement(func::FuncOp function, const Dim::Atom &atom, const Dim &value) {
  if (atom.kind != Dim::Atom::Kind::Symbol)
    return {picksOperand(atom, value) ? 3 : 0, 0, 0};
  std::map<std::string, SymbolSource> sources = getSymbolSources(function);
  auto source = sources.find(atom.name);
  if (source == sources.end())
    return {2, 0, 0};
  return {1, source->second.input, source->second.axis};
}

/// Solves `zero == 0` for one of its atoms.
static std::optional<std::pair<Dim::Atom, Dim>> solve(func::FuncOp function, const Dim &zero) {
  std::optional<std::pair<Dim::Atom, Dim>> best;
  for (const auto &[monomial, coefficient] : zero.getTerms()) {
    if (monomial.size() != 1)
      continue;
    const Dim::Atom &atom = monomial.front();
    std::optional<Dim> value = (Dim(atom) * coefficient - zero).divideExactly(coefficient);
    if (!value || value->isKnownNegative())
      continue;
    bool isCircular = false;
    value->walk([&](const Dim::Atom &other) { isCircular |= other == atom; });
    if (!isCircular && (!best || rankReplacement(function, best->first, best->second) <
                                     rankReplacement(function, atom, *value)))
      best.emplace(atom, *value);
  }
  return best;
}

Dim ModelBuilder::update(Dim dim) const {
  for (const auto &[atom, value] : rewrites)
    dim = dim.substitute(atom, value);
  return dim;
}

Dim ModelBuilder::updateSymbols(Dim dim) const {
  for (const auto &[atom, value] : rewrites)
    if (atom.kind == Dim::Atom::Kind::Symbol)
      dim = dim.substitute(atom, value);
  return dim;
}

bool qc::substituteSizes(Operation *op, function_ref<Dim(const Dim &)> substitute) {
  bool changes = false;
  auto apply = [&](const Dims &dims) {
    Dims next = llvm::map_to_vector<4>(dims, substitute);
    changes |= next != dims;
    return next;
  };
  for (NamedAttribute attribute : op->getAttrDictionary()) {
    if (auto one = dyn_cast<DimAttr>(attribute.getValue()))
      op->setAttr(attribute.getName(),
                  DimAttr::get(op->getContext(), apply({one.getValue()}).front()));
    else if (auto list = dyn_cast<DimsAttr>(attribute.getValue()))
      op->setAttr(attribute.getName(), DimsAttr::fromDims(op->getContext(), apply(list.toDims())));
  }
  SmallVector<Value> values(op->getResults());
  for (Region &region : op->getRegions())
    llvm::append_range(values, region.getArguments());
  for (Value value : values)
    value.setType(getTensorType(apply(getDims(value)), getElementTypeOrSelf(value)));
  return changes;
}

void qc::respellWindowCount(Operation *op) {
  if (!isa<ConvOp, WindowOp>(op))
    return;
  Value result = op->getResult(0);
  Dims replaced = getDims(result);
  Dims own = replaced, input = getDims(op->getOperand(0));
  if (auto slide = dyn_cast<WindowOp>(op)) {
    int64_t axis = slide.getAxis();
    own[axis] =
        Window{slide.getType().getDimSize(axis + 1), slide.getStep(), slide.getDilation()}.countIn(
            input[axis]);
  } else {
    for (auto [index, window] : llvm::enumerate(cast<ConvOp>(op).getWindows()))
      own[index + 1] = window.countIn(input[index + 1]);
  }
  if (own == replaced)
    return;
  OpBuilder builder(op->getContext());
  builder.setInsertionPointAfter(op);
  result.setType(getTensorType(own, getElementTypeOrSelf(result)));
  auto reshape = ReshapeOp::create(builder, op->getLoc(), result, replaced);
  result.replaceAllUsesExcept(reshape, reshape);
}

std::set<Dim> qc::collectSymbols(const Dim &dim) {
  std::set<Dim> symbols;
  dim.walk([&](const Dim::Atom &atom) {
    if (atom.kind == Dim::Atom::Kind::Symbol)
      symbols.insert(Dim(atom));
  });
  return symbols;
}

std::set<Dim> ModelBuilder::getMembers(const Dim &size) const {
  auto join = llvm::find_if(joins, [&](const Join &each) { return each.symbol == size; });
  return join == joins.end() ? std::set<Dim>{size} : join->members;
}

bool ModelBuilder::areAkin(const Dim &lhs, const Dim &rhs) const {
  if (isLate(lhs) || isLate(rhs))
    return false;
  std::set<Dim> own = getMembers(lhs), others = getMembers(rhs);
  if (isLocal(lhs, rhs)) {
    own.merge(others);
    for (const Dim &guard : sizeGuards)
      for (const Dim &tested : collectSymbols(update(guard)))
        if (llvm::any_of(getMembers(tested), [&](const Dim &each) { return own.count(each); }))
          return false;
    return llvm::all_of(own, [&](const Dim &each) { return haveSameName(each, lhs); });
  }
  return llvm::any_of(own, [&](const Dim &a) {
    return llvm::any_of(others, [&](const Dim &b) { return a == b || haveSameName(a, b); });
  });
}

bool ModelBuilder::areNamesakes(const Dim &lhs, const Dim &rhs) const {
  std::set<Dim> own = getMembers(lhs);
  return llvm::any_of(getMembers(rhs), [&](const Dim &other) {
    return !own.count(other) &&
           llvm::any_of(own, [&](const Dim &each) { return haveSameName(each, other); });
  });
}

bool qc::haveSameName(const Dim &lhs, const Dim &rhs) {
  return lhs.getLabel() == rhs.getLabel() && !isPlaceholder(lhs.getLabel());
}

SmallVector<std::pair<Dim, Dim>> ModelBuilder::findSettlingTies(const Dim &lhs,
                                                                const Dim &rhs) const {
  SmallVector<std::pair<Dim, Dim>> ties;
  Dims kept;
  Dim left = lhs, right = rhs;
  for (const Dim &symbol : collectSymbols(lhs - rhs)) {
    Dim *kin = llvm::find_if(kept, [&](const Dim &other) { return areAkin(symbol, other); });
    if (kin == kept.end()) {
      kept.push_back(symbol);
      continue;
    }
    ties.emplace_back(symbol, *kin);
    for (Dim *side : {&left, &right})
      *side = side->substitute(getAtom(symbol), *kin);
  }
  if (ties.empty() || left == right)
    return ties;
  std::optional<std::pair<Dim::Atom, Dim>> solution = solve(function, left - right);
  if (solution && picksOperand(solution->first, solution->second))
    return ties;
  // Two levels of a pyramid may have one name. But no size can be a formula of its own join.
  llvm::erase_if(ties, [&](const std::pair<Dim, Dim> &tie) {
    std::set<Dim> members = getMembers(tie.first);
    return llvm::none_of(getMembers(tie.second),
                         [&](const Dim &each) { return members.count(each); });
  });
  return ties;
}

bool ModelBuilder::isLocal(const Dim &lhs, const Dim &rhs) const {
  return getInsertionBlock()->getParentOp() != function || isLate(lhs) || isLate(rhs);
}

bool ModelBuilder::mayBroadcast(const Dim &from, const Dim &to) const {
  if (auto join = lateJoins.find(to); join != lateJoins.end())
    return join->second.count(from) != 0;
  if (isLocal(from, to))
    return !from.getConstant() && to.getConstant() && to != 1;
  if (attempt.assumesUsualSizes || !from.getSymbol() || from == to || to == 1)
    return false;
  if (to.getSymbol())
    return true;
  // A longer size, such as `past + seq` beside `seq`, can hardly be meant to equal it.
  if ((to - from).isKnownNonNegative() &&
      to.countFactors() == static_cast<int64_t>(collectSymbols(to).size()))
    return true;
  // A formula of the same size, such as `min(seq, 512)` beside `seq`, is meant to equal it.
  std::set<Dim> members = getMembers(from);
  for (const Dim &symbol : collectSymbols(to))
    if (llvm::any_of(getMembers(symbol), [&](const Dim &each) { return members.count(each); }))
      return false;
  return findSettlingTies(from, to).empty();
}

bool ModelBuilder::allowBroadcast(const Dim &from, const Dim &to) {
  // What is spelled as it was before a rewrite is left to `unify`, which respells it.
  if (!mayBroadcast(from, to) || update(from) != from || update(to) != to)
    return false;
  if (isLocal(from, to))
    return true;
  attempt.avoidedAssumption = true;
  broadcasts.emplace(from, to);
  return true;
}

std::optional<Dim> ModelBuilder::join(const Dim &lhs, const Dim &rhs) {
  bool leftFits = mayBroadcast(lhs, rhs), rightFits = mayBroadcast(rhs, lhs);
  if (!leftFits || !rightFits)
    return leftFits ? rhs : rightFits ? std::optional(lhs) : std::nullopt;
  if (update(lhs) != lhs || update(rhs) != rhs)
    return std::nullopt;
  // Whatever is known to broadcast to the other one adds nothing to it.
  if (broadcasts.count({lhs, rhs}) || broadcasts.count({rhs, lhs}))
    return broadcasts.count({lhs, rhs}) ? rhs : lhs;
  std::set<Dim> members = getMembers(lhs);
  members.merge(getMembers(rhs));
  auto known = llvm::find_if(joins, [&](const Join &each) { return each.members == members; });
  if (known != joins.end())
    return known->symbol;
  Dim symbol = namer.makeSymbol(lhs.getLabel());
  joins.push_back({symbol, members});
  return symbol;
}

std::optional<Dim> ModelBuilder::joinLate(const Dim &lhs, const Dim &rhs,
                                          function_ref<Dim(const Dim &)> bind) {
  if (!lhs.getSymbol() || !rhs.getSymbol() || lhs == rhs || !(isLate(lhs) || isLate(rhs)) ||
      attempt.assumesUsualSizes || update(lhs) != lhs || update(rhs) != rhs)
    return std::nullopt;
  attempt.avoidedAssumption = true;
  std::set<Dim> members = {lhs, rhs};
  for (const Dim &size : {lhs, rhs})
    if (auto join = lateJoins.find(size); join != lateJoins.end())
      members.insert(join->second.begin(), join->second.end());
  return lateJoins.emplace(bind(Dim::broadcast({lhs, rhs})), members).first->first;
}

LogicalResult ModelBuilder::tieReshaped(Location loc, const Dim &from, const Dim &to) {
  std::set<Dim> before = collectSymbols(from), after = collectSymbols(to);
  for (const Dim &added : after) {
    auto lost = llvm::find_if(
        before, [&](const Dim &each) { return !after.count(each) && areAkin(each, added); });
    if (before.count(added) || lost == before.end())
      continue;
    if (failed(unify(loc, *lost, added)))
      return failure();
    before.erase(lost);
  }
  return success();
}

LogicalResult ModelBuilder::tieLookups() {
  DenseSet<Operation *> readNoInput;
  for (Operation &op : function.front()) {
    auto readsNoInput = [&](Value value) { return readNoInput.contains(value.getDefiningOp()); };
    if (op.getNumRegions() == 0 && llvm::all_of(op.getOperands(), readsNoInput))
      readNoInput.insert(&op);
    auto lookup = dyn_cast<GatherOp>(op);
    if (!lookup || !readsNoInput(lookup.getIndices()))
      continue;
    std::set<Dim> counts = collectSymbols(product(getDims(lookup.getIndices())));
    for (const Dim &size : collectSymbols(getDims(lookup.getInput())[lookup.getAxis()])) {
      auto isNamesake = [&](const Dim &count) {
        return !isLate(count) && areNamesakes(size, count);
      };
      if (!counts.count(size) && !isLate(size) && llvm::count_if(counts, isNamesake) == 1 &&
          failed(unify(op.getLoc(), size, *llvm::find_if(counts, isNamesake))))
        return failure();
    }
  }
  return success();
}

static InFlightDiagnostic reportUnequal(Location loc, const Dim &lhs, const Dim &rhs) {
  return emitError(loc) << "sizes " << lhs.str() << " and " << rhs.str() << " must be equal"
                        << ((lhs - rhs).getConstant() ? "" : "; fix them with --dim");
}

FailureOr<std::function<Dim(const Dim &)>> ModelBuilder::solveLocally(Location loc, const Dim &lhs,
                                                                      const Dim &rhs) {
  for (const auto &[symbol, kin] : findSettlingTies(update(lhs), update(rhs)))
    if (failed(unify(loc, symbol, kin)))
      return failure();
  Dim left = update(lhs), right = update(rhs);
  if (failed(rewrite(loc, lhs, left)) || failed(rewrite(loc, rhs, right)))
    return failure();
  using Replacement = std::function<Dim(const Dim &)>;
  if (left == right)
    return Replacement();
  if (auto solution = solve(function, left - right))
    return Replacement([known = *solution](const Dim &size) {
      return size.substitute(known.first, known.second);
    });
  if ((left - right).getConstant())
    return reportUnequal(loc, left, right);
  // No one symbol follows from `rows * columns = 12`, so the formula is replaced as a whole.
  if (left.getConstant())
    std::swap(left, right);
  return Replacement([=](const Dim &size) { return size == left ? right : size; });
}

LogicalResult ModelBuilder::unify(Location loc, const Dim &lhs, const Dim &rhs) {
  if (Dim left = update(lhs), right = update(rhs); !left.getSymbol() || !right.getSymbol())
    for (const auto &[symbol, kin] : findSettlingTies(left, right))
      if (failed(rewrite(loc, symbol, kin)))
        return failure();
  if (failed(rewrite(loc, lhs, rhs)))
    return failure();
  while (std::optional<std::pair<Dim, Dim>> implied = findImpliedEquality())
    if (failed(rewrite(loc, implied->first, implied->second)))
      return failure();
  return success();
}

std::optional<std::pair<Dim, Dim>> ModelBuilder::findImpliedEquality() const {
  for (const Join &join : joins) {
    // Only a symbol is followed as a size that may be 1.
    auto formula = llvm::find_if(join.members, [](const Dim &each) { return !each.getSymbol(); });
    if (formula != join.members.end())
      return std::pair(join.symbol, *formula);
    if (join.members.size() < 2)
      return std::pair(join.symbol, join.members.empty() ? 1 : *join.members.begin());
    for (const Join *earlier = joins.data(); earlier != &join; ++earlier)
      if (earlier->members == join.members)
        return std::pair(join.symbol, earlier->symbol);
  }
  for (const auto &[from, to] : broadcasts)
    if (!from.getSymbol() || to == 1 || broadcasts.count({to, from}))
      return std::pair(from, to);
  return std::nullopt;
}

LogicalResult ModelBuilder::rewrite(Location loc, Dim lhs, Dim rhs) {
  // A later op may have spelled out again what an earlier one had replaced.
  for (const auto &[atom, value] : rewrites) {
    Dim newLhs = lhs.substitute(atom, value), newRhs = rhs.substitute(atom, value);
    if (atom.kind != Dim::Atom::Kind::Symbol && (newLhs != lhs || newRhs != rhs))
      replace(atom, value);
    lhs = newLhs;
    rhs = newRhs;
  }
  if (lhs == rhs)
    return success();
  std::optional<std::pair<Dim::Atom, Dim>> solution = solve(function, lhs - rhs);
  // Of two joins, the one with more members goes.
  if (std::set<Dim> left = getMembers(lhs), right = getMembers(rhs);
      left.size() > 1 && right.size() > 1)
    solution =
        left.size() > right.size() ? std::pair(getAtom(lhs), rhs) : std::pair(getAtom(rhs), lhs);
  if (!solution)
    return reportUnequal(loc, lhs, rhs);
  const Dim::Atom &atom = solution->first;
  const Dim &value = solution->second;

  // A symbol needs no requirement, since each input's shape is checked against its type.
  using Kind = Dim::Atom::Kind;
  if (picksOperand(atom, value)) {
    const Dim &other = value == *atom.lhs ? *atom.rhs : *atom.lhs;
    bool isMin = atom.kind == Kind::Min;
    addRequirement(function, loc, isMin ? other - value : value - other,
                   value.str() + (isMin ? " must be at most " : " must be at least ") +
                       other.str());
  } else if (atom.kind != Kind::Symbol) {
    for (const Dim &margin : {lhs - rhs, rhs - lhs})
      addRequirement(function, loc, margin, lhs.str() + " must equal " + rhs.str());
  }

  auto join = llvm::find_if(joins, [&](const Join &each) { return each.symbol == Dim(atom); });
  if (join != joins.end()) {
    if (join->members != getMembers(value))
      requireJoinedSize(loc, join->members, value);
    joins.erase(join);
  }

  replace(atom, value);
  rewrites.push_back(*solution);
  return success();
}

void ModelBuilder::replace(const Dim::Atom &atom, const Dim &value) {
  substituteAtom(function, atom, value);
  function.walk(respellWindowCount);
  sizes.substitute(atom, value);
  for (Join &join : joins)
    for (const Dim &member : std::exchange(join.members, {}))
      if (Dim size = member.substitute(atom, value); size != 1)
        join.members.merge(getMembers(size));
  for (const auto &[from, to] : std::exchange(broadcasts, {}))
    if (Dim narrow = from.substitute(atom, value), wide = to.substitute(atom, value);
        narrow != 1 && narrow != wide)
      broadcasts.emplace(narrow, wide);
}

void ModelBuilder::requireJoinedSize(Location loc, const std::set<Dim> &members, const Dim &size) {
  for (const Dim &member : members)
    if (member != size)
      broadcasts.emplace(member, size);
  if (members.count(size))
    return;
  // Each member is the size or 1, so it only remains that they are not all 1.
  Dim surplus = Dim::broadcast(llvm::to_vector(members)) - size;
  for (const Dim &margin : {surplus, 0 - surplus})
    addRequirement(function, loc, margin,
                   "the sizes " + formatDims(llvm::to_vector(members)) +
                       " cannot all be 1 unless " + size.getLabel() + " is");
}
