// The function that an importer is building, and what is known of its sizes.

#ifndef QUANTC_BUILDER_MODELBUILDER_H
#define QUANTC_BUILDER_MODELBUILDER_H

#include "mlir/IR/OwningOpRef.h"
#include "quantc/Builder/ShapeOptions.h"
#include "quantc/Interpreter/SizeEvaluator.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::qc {

/// Whether a size's name, such as `?` or `None`, only says that the size is unknown.
bool isPlaceholder(StringRef label);
/// Whether two symbols have one name that is no placeholder.
bool haveSameName(const Dim &lhs, const Dim &rhs);
std::set<Dim> collectSymbols(const Dim &dim);
inline Dim::Atom getAtom(const Dim &symbol) {
  return Dim::Atom::symbol(symbol.getSymbol().value_or(""));
}
/// Has each run check `margin >= 0`.
void addRequirement(func::FuncOp function, Location loc, const Dim &margin, const Twine &message);

/// The constant for an input whose sizes already fit the value, at the start of its function.
FailureOr<Value> createFixedInput(BlockArgument input, const ShapeOptions::Fixed &fixed);

/// Changes the sizes in one op's attributes, results and region arguments. False if none changes.
bool substituteSizes(Operation *op, function_ref<Dim(const Dim &)> substitute);
/// The number of windows has one spelling. Where that was replaced, a reshape gives the new one.
void respellWindowCount(Operation *op);

/// Makes symbols that differ from each other, and from those of a function's inputs.
class SymbolNamer {
public:
  SymbolNamer() = default;
  explicit SymbolNamer(func::FuncOp function);
  Dim makeSymbol(StringRef label);

private:
  llvm::StringSet<> used;
  llvm::StringMap<int64_t> repeats;
};

/// One try at importing a model; see importInAttempts.
struct Attempt {
  /// Whether to assume that sizes are equal if they have one name or meet in an operator, and that
  /// an index of unknown sign is not negative. Each run checks that.
  bool assumesUsualSizes = false;
  /// Set once the import has done without such an assumption.
  bool avoidedAssumption = false;
};

/// Imports a model for all sizes at which it is valid. Some models cannot be followed so, such as
/// one that branches on whether two sizes are equal. Those are imported again, for the usual sizes.
OwningOpRef<ModuleOp> importInAttempts(MLIRContext &context,
                                       function_ref<OwningOpRef<ModuleOp>(Attempt &)> import);

/// Where two symbols meet in an operator that broadcasts, either may be 1. The result's size is
/// then a new symbol, a join, and a `qc.broadcast` leads to it from each. So the function is exact,
/// though slow. `finish` moves those broadcasts to the inputs, where they cost nothing for equal
/// sizes.
class ModelBuilder : public OpBuilder {
public:
  ModelBuilder(ModuleOp module, Attempt &attempt);

  Location locate(const Twine &name) { return NameLoc::get(getStringAttr(name)); }
  /// Gives each open size a symbol of its own, with the present name as its label.
  Type separateSizes(Type type);
  /// Returns null after an error.
  Value addInput(StringRef name, Type type);
  /// To be called once, after the last input is added.
  LogicalResult applyOptions(const ShapeOptions &options);
  LogicalResult finish(ArrayRef<std::string> names, ArrayRef<Value> outputs);

  /// Rewrites the function so that two sizes are the same expression, and has each run check what
  /// that assumes. Reports an error if no such rewrite exists.
  LogicalResult unify(Location loc, const Dim &lhs, const Dim &rhs);
  /// Unifies each symbol that a reshape drops with a kindred one that it brings in. Exporters take
  /// the batch size for a reshape from whichever tensor is at hand.
  LogicalResult tieReshaped(Location loc, const Dim &from, const Dim &to);
  /// Applies those rewrites to a size that was kept outside the function.
  Dim update(Dim dim) const;
  /// The same for the rewrites of symbols only.
  Dim updateSymbols(Dim dim) const;

  /// The size that two sizes broadcast to, unless one is the constant 1 or they have to be equal.
  std::optional<Dim> join(const Dim &lhs, const Dim &rhs);
  /// The same for two symbols of which one is late. `bind` makes a late symbol of a formula.
  std::optional<Dim> joinLate(const Dim &lhs, const Dim &rhs, function_ref<Dim(const Dim &)> bind);
  /// Lets `from` be either 1 or `to` in a run. False if it has to be `to`.
  bool allowBroadcast(const Dim &from, const Dim &to);
  /// Whether to require that an index of unknown sign is not negative, in place of following both.
  bool assumesIndexSigns();

  /// A symbol for an op to bind.
  Dim makeLateSymbol(StringRef label);
  bool isLate(const Dim &size) const { return !findSymbols(size, lateSymbols).empty(); }
  /// Whether what is learned of these sizes here holds only here: in this region, or after the op
  /// that binds them.
  bool isLocal(const Dim &lhs, const Dim &rhs) const;
  /// For local sizes that must be equal. Unifies those of their symbols that the model names alike,
  /// and returns a replacement that settles the rest, or nothing if that was all.
  FailureOr<std::function<Dim(const Dim &)>> solveLocally(Location loc, const Dim &lhs,
                                                          const Dim &rhs);
  /// Takes an op out of the function. It stays in memory, since `sizes` may remember its values.
  void discard(Operation *op);

  func::FuncOp function;
  SizeEvaluator sizes;
  /// Set by `applyOptions`. An importer may use either of each pair; `finish` removes the inputs.
  FixedInputs fixedInputs;
  /// Those of the loops around the insertion point.
  Dims loopCounters;
  /// The conditions of the branches around it, where those are formulas of sizes.
  Dims sizeGuards;

private:
  friend class BroadcastHoister;

  struct Join {
    Dim symbol;
    /// The sizes of inputs that broadcast to it.
    std::set<Dim> members;
  };

  /// The members of a join, or else the size itself.
  std::set<Dim> getMembers(const Dim &size) const;
  /// Whether two symbols are equal in most runs: they have a member, or its name, in common. Tying
  /// them binds every run, so inside a region it takes more: the file must give them one name, and
  /// no branch around the region may test either.
  bool areAkin(const Dim &lhs, const Dim &rhs) const;
  /// Whether some member of `lhs` has the name of a member of `rhs` that `lhs` lacks.
  bool areNamesakes(const Dim &lhs, const Dim &rhs) const;
  /// Pairs of kindred symbols whose equality is the plain reading of `lhs == rhs`, if there are
  /// any.
  SmallVector<std::pair<Dim, Dim>> findSettlingTies(const Dim &lhs, const Dim &rhs) const;
  bool mayBroadcast(const Dim &from, const Dim &to) const;
  /// Two sizes that the last rewrite made equal, since a join or a broadcast has no choice left.
  std::optional<std::pair<Dim, Dim>> findImpliedEquality() const;
  LogicalResult rewrite(Location loc, Dim lhs, Dim rhs);
  void replace(const Dim::Atom &atom, const Dim &value);
  /// Requires that the members broadcast to exactly this size.
  void requireJoinedSize(Location loc, const std::set<Dim> &members, const Dim &size);
  /// Unifies the size of a table with one of the same name, if positions counted up to that one
  /// select from the table. Transformers read their attention masks so.
  LogicalResult tieLookups();
  LogicalResult hoistBroadcasts();

  Attempt &attempt;
  SymbolNamer namer;
  llvm::StringSet<> lateSymbols;
  Block discarded;
  std::vector<std::pair<Dim::Atom, Dim>> rewrites;
  std::vector<Join> joins;
  /// For each result of `joinLate`, the sizes that broadcast to it.
  std::map<Dim, std::set<Dim>> lateJoins;
  /// The first of each pair is either 1 or the second.
  std::set<std::pair<Dim, Dim>> broadcasts;
};

} // namespace mlir::qc

#endif
