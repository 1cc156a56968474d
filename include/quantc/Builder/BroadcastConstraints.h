// Queries and edits of a function's `qc.join_sizes` and `qc.require_broadcast` ops.

#ifndef QUANTC_BUILDER_BROADCASTCONSTRAINTS_H
#define QUANTC_BUILDER_BROADCASTCONSTRAINTS_H

#include "quantc/Dialect/Model.h"

namespace mlir::qc {

using SizePair = std::pair<Dim, Dim>;

/// Has each run check `margin >= 0` when it starts.
void addRequirement(func::FuncOp function, Location loc, const Dim &margin, const Twine &message);

/// What a function states about the open sizes that broadcast. The facts are in the ops, so
/// substituteAtom updates them. This class only keeps the ops at hand, to save searching for them.
class BroadcastConstraints {
public:
  struct Join {
    Dim symbol;
    std::set<Dim> members;
  };

  explicit BroadcastConstraints(func::FuncOp function);

  static bool isConstraint(Operation *op) { return isa<JoinSizesOp, RequireBroadcastOp>(op); }
  bool empty() const { return joins.empty() && broadcasts.empty(); }
  /// Oldest first.
  SmallVector<Join> getJoins() const;
  /// The members of a join. Any other size is its own only member.
  std::set<Dim> getMembers(const Dim &size) const;
  /// Pairs whose first size is either 1 or the second.
  std::set<SizePair> getBroadcasts() const;
  bool hasBroadcast(const Dim &from, const Dim &to) const;
  /// Two sizes that have to be equal, since a constraint leaves no other choice. For example, a
  /// join with one member equals that member.
  std::optional<SizePair> findImpliedEquality() const;

  void addJoin(const Dim &symbol, const std::set<Dim> &members);
  void addBroadcast(const Dim &from, const Dim &to);
  /// Requires that `members` broadcast to exactly `size`.
  void requireJoinedSize(Location loc, const std::set<Dim> &members, const Dim &size);
  /// To be called before a join is replaced by `size`. Its members must then broadcast to that.
  /// Does nothing if `symbol` is no join.
  void removeJoin(Location loc, const Dim &symbol, const Dim &size);
  /// To be called after a substitution. Removes the members and the requirements that it has made
  /// redundant.
  void simplify();
  void eraseAll();

private:
  func::FuncOp function;
  SmallVector<JoinSizesOp> joins;
  SmallVector<RequireBroadcastOp> broadcasts;
};

} // namespace mlir::qc

#endif
