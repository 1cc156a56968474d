// Unification of symbolic sizes: the ops of a model show which of its sizes are equal.
//
// Take inputs `x: [a, 4]` and `y: [b, 4]`, and a table of 512 positions.
//
//   1. `s = x + y`. Either size may be 1, so `s` is `[j, 4]` with the join `j = <a, b>`. The
//      constraints are that `a` is 1 or `j`, and that `b` is 1 or `j`.
//   2. `concat(x, y, axis = 1)` needs `a == b`. Solving for the later input's symbol gives
//      `b := a`, which is substituted in every type and attribute. That needs no `qc.require`,
//      since a run checks each input against its type.
//   3. The join is now `j = <a>`, which implies `j := a`. Both constraints have become trivial.
//   4. `x + table[:a]` needs `a == min(a, 512)`. This is solved by `min(a, 512) := a`. No input's
//      type shows that, so a `qc.require` checks `a <= 512`.
//
// An equality inside a region or between late sizes holds only there; see LateSizes.cpp.

#include "quantc/Builder/ModelBuilder.h"

using namespace mlir;
using namespace mlir::qc;

/// Whether a minimum or maximum is replaced by one of its operands.
static bool picksOperand(const Dim::Atom &atom, const Dim &value) {
  using Kind = Dim::Atom::Kind;
  return (atom.kind == Kind::Min || atom.kind == Kind::Max) &&
         (value == *atom.lhs || value == *atom.rhs);
}

/// Orders the substitutions that solve an equation. The best replaces a minimum or a maximum by its
/// operand, the next best a join, and then comes the symbol of the latest input axis.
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
  for (const auto &[atom, value] : substitutions)
    dim = dim.substitute(atom, value);
  return dim;
}

Dim ModelBuilder::updateSymbols(Dim dim) const {
  for (const auto &[atom, value] : substitutions)
    if (atom.kind == Dim::Atom::Kind::Symbol)
      dim = dim.substitute(atom, value);
  return dim;
}

void qc::restoreOutputSizeFormula(Operation *op) {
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

bool ModelBuilder::likelyEqual(const Dim &lhs, const Dim &rhs) const {
  if (isLate(lhs) || isLate(rhs))
    return false;
  std::set<Dim> own = constraints.getMembers(lhs), others = constraints.getMembers(rhs);
  if (isLocal(lhs, rhs)) {
    own.merge(others);
    for (const Dim &guard : sizeGuards)
      for (const Dim &tested : collectSymbols(update(guard)))
        if (llvm::any_of(constraints.getMembers(tested),
                         [&](const Dim &each) { return own.count(each); }))
          return false;
    return llvm::all_of(own, [&](const Dim &each) { return haveSameName(each, lhs); });
  }
  return llvm::any_of(own, [&](const Dim &a) {
    return llvm::any_of(others, [&](const Dim &b) { return a == b || haveSameName(a, b); });
  });
}

bool ModelBuilder::shareDimName(const Dim &lhs, const Dim &rhs) const {
  std::set<Dim> own = constraints.getMembers(lhs);
  return llvm::any_of(constraints.getMembers(rhs), [&](const Dim &other) {
    return !own.count(other) &&
           llvm::any_of(own, [&](const Dim &each) { return haveSameName(each, other); });
  });
}

bool qc::haveSameName(const Dim &lhs, const Dim &rhs) {
  return lhs.getLabel() == rhs.getLabel() && !isPlaceholder(lhs.getLabel());
}

SmallVector<SizePair> ModelBuilder::findSymbolsToUnify(const Dim &lhs, const Dim &rhs) const {
  SmallVector<SizePair> pairs;
  Dims kept;
  Dim left = lhs, right = rhs;
  for (const Dim &symbol : collectSymbols(lhs - rhs)) {
    Dim *other = llvm::find_if(kept, [&](const Dim &each) { return likelyEqual(symbol, each); });
    if (other == kept.end()) {
      kept.push_back(symbol);
      continue;
    }
    pairs.emplace_back(symbol, *other);
    for (Dim *side : {&left, &right})
      *side = side->substitute(getAtom(symbol), *other);
  }
  if (pairs.empty() || left == right)
    return pairs;
  std::optional<std::pair<Dim::Atom, Dim>> solution = solve(function, left - right);
  if (solution && picksOperand(solution->first, solution->second))
    return pairs;
  // The names do not explain the equation: two levels of a feature pyramid may both be `height`,
  // with one twice the other. Keep only the pairs with a common member, since a size cannot be
  // replaced by a formula of a join that contains it.
  llvm::erase_if(pairs, [&](const SizePair &pair) {
    std::set<Dim> members = constraints.getMembers(pair.first);
    return llvm::none_of(constraints.getMembers(pair.second),
                         [&](const Dim &each) { return members.count(each); });
  });
  return pairs;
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
  // `seq` hardly ever equals a longer size such as `past + seq`, so it is meant to broadcast.
  if ((to - from).isKnownNonNegative() &&
      to.countFactors() == static_cast<int64_t>(collectSymbols(to).size()))
    return true;
  // `seq` is meant to equal any other formula of itself, such as `min(seq, 512)`.
  std::set<Dim> members = constraints.getMembers(from);
  for (const Dim &symbol : collectSymbols(to))
    if (llvm::any_of(constraints.getMembers(symbol),
                     [&](const Dim &each) { return members.count(each); }))
      return false;
  return findSymbolsToUnify(from, to).empty();
}

bool ModelBuilder::allowBroadcast(const Dim &from, const Dim &to) {
  // A size with an atom that was already substituted is left to `unify`, which substitutes again.
  if (!mayBroadcast(from, to) || update(from) != from || update(to) != to)
    return false;
  if (isLocal(from, to))
    return true;
  attempt.avoidedAssumption = true;
  constraints.addBroadcast(from, to);
  return true;
}

std::optional<Dim> ModelBuilder::join(const Dim &lhs, const Dim &rhs) {
  bool leftFits = mayBroadcast(lhs, rhs), rightFits = mayBroadcast(rhs, lhs);
  if (!leftFits || !rightFits)
    return leftFits ? rhs : rightFits ? std::optional(lhs) : std::nullopt;
  if (update(lhs) != lhs || update(rhs) != rhs)
    return std::nullopt;
  // If one size is known to be 1 or the other, the other is the result.
  if (constraints.hasBroadcast(lhs, rhs))
    return rhs;
  if (constraints.hasBroadcast(rhs, lhs))
    return lhs;
  std::set<Dim> members = constraints.getMembers(lhs);
  members.merge(constraints.getMembers(rhs));
  for (const BroadcastConstraints::Join &known : constraints.getJoins())
    if (known.members == members)
      return known.symbol;
  Dim symbol = namer.makeSymbol(lhs.getLabel());
  constraints.addJoin(symbol, members);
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

LogicalResult ModelBuilder::unifyReshapedSymbols(Location loc, const Dim &from, const Dim &to) {
  std::set<Dim> before = collectSymbols(from), after = collectSymbols(to);
  for (const Dim &added : after) {
    auto lost = llvm::find_if(
        before, [&](const Dim &each) { return !after.count(each) && likelyEqual(each, added); });
    if (before.count(added) || lost == before.end())
      continue;
    if (failed(unify(loc, *lost, added)))
      return failure();
    before.erase(lost);
  }
  return success();
}

LogicalResult ModelBuilder::unifyGatheredSymbols() {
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
      auto hasItsName = [&](const Dim &count) {
        return !isLate(count) && shareDimName(size, count);
      };
      if (!counts.count(size) && !isLate(size) && llvm::count_if(counts, hasItsName) == 1 &&
          failed(unify(op.getLoc(), size, *llvm::find_if(counts, hasItsName))))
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
  for (const auto &[symbol, other] : findSymbolsToUnify(update(lhs), update(rhs)))
    if (failed(unify(loc, symbol, other)))
      return failure();
  Dim left = update(lhs), right = update(rhs);
  if (failed(eliminate(loc, lhs, left)) || failed(eliminate(loc, rhs, right)))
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
    for (const auto &[symbol, other] : findSymbolsToUnify(left, right))
      if (failed(eliminate(loc, symbol, other)))
        return failure();
  if (failed(eliminate(loc, lhs, rhs)))
    return failure();
  return unifyImpliedSizes(loc);
}

LogicalResult ModelBuilder::unifyImpliedSizes(Location loc) {
  constraints.simplify();
  while (std::optional<SizePair> implied = constraints.findImpliedEquality())
    if (failed(eliminate(loc, implied->first, implied->second)))
      return failure();
  return success();
}

LogicalResult ModelBuilder::eliminate(Location loc, Dim lhs, Dim rhs) {
  // A later op may have brought back an atom, such as `min(a, 512)`, that was substituted before.
  for (const auto &[atom, value] : substitutions) {
    Dim newLhs = lhs.substitute(atom, value), newRhs = rhs.substitute(atom, value);
    if (atom.kind != Dim::Atom::Kind::Symbol && (newLhs != lhs || newRhs != rhs))
      substitute(atom, value);
    lhs = newLhs;
    rhs = newRhs;
  }
  if (lhs == rhs)
    return success();
  std::optional<std::pair<Dim::Atom, Dim>> solution = solve(function, lhs - rhs);
  // Of two joins, the one with more members is replaced.
  if (std::set<Dim> left = constraints.getMembers(lhs), right = constraints.getMembers(rhs);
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

  constraints.removeJoin(loc, Dim(atom), value);
  substitute(atom, value);
  substitutions.push_back(*solution);
  return success();
}

void ModelBuilder::substitute(const Dim::Atom &atom, const Dim &value) {
  substituteAtom(function, atom, value);
  function.walk(restoreOutputSizeFormula);
  sizes.substitute(atom, value);
  constraints.simplify();
}
