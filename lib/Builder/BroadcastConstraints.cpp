#include "quantc/Builder/BroadcastConstraints.h"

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

static Dim getSymbol(JoinSizesOp join) { return Dim::symbol(join.getSymbol()); }

static std::set<Dim> getMemberSet(JoinSizesOp join) {
  Dims members = join.getMembers().toDims();
  return {members.begin(), members.end()};
}

static SizePair getPair(RequireBroadcastOp op) {
  return {op.getFrom().getValue(), op.getTo().getValue()};
}

/// Many nodes may rely on one constraint, so it is not named after any of them.
static Location getSharedLoc(MLIRContext *context) {
  return NameLoc::get(StringAttr::get(context, "broadcast"));
}

BroadcastConstraints::BroadcastConstraints(func::FuncOp function)
    : function(function), joins(function.getOps<JoinSizesOp>()),
      broadcasts(function.getOps<RequireBroadcastOp>()) {}

SmallVector<BroadcastConstraints::Join> BroadcastConstraints::getJoins() const {
  return llvm::to_vector(llvm::map_range(
      joins, [](JoinSizesOp join) { return Join{getSymbol(join), getMemberSet(join)}; }));
}

std::set<Dim> BroadcastConstraints::getMembers(const Dim &size) const {
  for (JoinSizesOp join : joins)
    if (size.getSymbol() == join.getSymbol())
      return getMemberSet(join);
  return {size};
}

std::set<SizePair> BroadcastConstraints::getBroadcasts() const {
  auto pairs = llvm::map_range(broadcasts, getPair);
  return {pairs.begin(), pairs.end()};
}

bool BroadcastConstraints::hasBroadcast(const Dim &from, const Dim &to) const {
  return llvm::is_contained(llvm::map_range(broadcasts, getPair), SizePair(from, to));
}

std::optional<SizePair> BroadcastConstraints::findImpliedEquality() const {
  SmallVector<Join> all = getJoins();
  for (auto [index, join] : llvm::enumerate(all)) {
    // Only a symbol may be 1 and broadcast, so a member that is a formula is the joined size.
    auto formula = llvm::find_if(join.members, [](const Dim &each) { return !each.getSymbol(); });
    if (formula != join.members.end())
      return SizePair(join.symbol, *formula);
    if (join.members.size() < 2)
      return SizePair(join.symbol, join.members.empty() ? 1 : *join.members.begin());
    for (const Join &earlier : ArrayRef(all).take_front(index))
      if (earlier.members == join.members)
        return SizePair(join.symbol, earlier.symbol);
  }
  for (const auto &[from, to] : getBroadcasts())
    if (!from.getSymbol() || to == 1 || hasBroadcast(to, from))
      return SizePair(from, to);
  return std::nullopt;
}

void BroadcastConstraints::addJoin(const Dim &symbol, const std::set<Dim> &members) {
  MLIRContext *context = function.getContext();
  auto builder = OpBuilder::atBlockBegin(&function.front());
  if (!joins.empty())
    builder.setInsertionPointAfter(joins.back());
  joins.push_back(JoinSizesOp::create(builder, getSharedLoc(context), getAtom(symbol).name,
                                      DimsAttr::fromDims(context, llvm::to_vector(members))));
}

void BroadcastConstraints::addBroadcast(const Dim &from, const Dim &to) {
  if (hasBroadcast(from, to))
    return;
  MLIRContext *context = function.getContext();
  auto builder = OpBuilder::atBlockBegin(&function.front());
  if (!joins.empty())
    builder.setInsertionPointAfter(joins.back());
  broadcasts.push_back(RequireBroadcastOp::create(
      builder, getSharedLoc(context), DimAttr::get(context, from), DimAttr::get(context, to)));
}

void BroadcastConstraints::requireJoinedSize(Location loc, const std::set<Dim> &members,
                                             const Dim &size) {
  for (const Dim &member : members)
    if (member != size)
      addBroadcast(member, size);
  if (members.count(size))
    return;
  // Each member is the size or 1, so it only remains that they are not all 1.
  Dim surplus = Dim::broadcast(llvm::to_vector(members)) - size;
  for (const Dim &margin : {surplus, 0 - surplus})
    addRequirement(function, loc, margin,
                   "the sizes " + formatDims(llvm::to_vector(members)) +
                       " cannot all be 1 unless " + size.getLabel() + " is");
}

void BroadcastConstraints::removeJoin(Location loc, const Dim &symbol, const Dim &size) {
  auto *join = llvm::find_if(joins, [&](JoinSizesOp each) { return getSymbol(each) == symbol; });
  if (join == joins.end())
    return;
  if (std::set<Dim> members = getMemberSet(*join); members != getMembers(size))
    requireJoinedSize(loc, members, size);
  join->erase();
  joins.erase(join);
}

void BroadcastConstraints::simplify() {
  for (JoinSizesOp join : joins) {
    std::set<Dim> members;
    for (const Dim &member : getMemberSet(join))
      if (member != 1)
        members.merge(getMembers(member));
    join.setMembersAttr(DimsAttr::fromDims(join.getContext(), llvm::to_vector(members)));
  }
  std::set<SizePair> seen;
  for (RequireBroadcastOp op : std::exchange(broadcasts, {})) {
    auto [from, to] = getPair(op);
    if (from != 1 && from != to && seen.emplace(from, to).second)
      broadcasts.push_back(op);
    else
      op.erase();
  }
}

void BroadcastConstraints::eraseAll() {
  for (JoinSizesOp join : std::exchange(joins, {}))
    join.erase();
  for (RequireBroadcastOp op : std::exchange(broadcasts, {}))
    op.erase();
}
