// The builder of a model's function, which also unifies its symbolic sizes.

#ifndef QUANTC_BUILDER_MODELBUILDER_H
#define QUANTC_BUILDER_MODELBUILDER_H

#include "quantc/Builder/BroadcastConstraints.h"
#include "quantc/Builder/ShapeOptions.h"
#include "quantc/Interpreter/SizeEvaluator.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::qc {

/// Whether a size's name, such as `?` or `None`, only says that the size is unknown.
bool isPlaceholder(StringRef label);
/// Whether the file gives two symbols the same name, and that is no placeholder.
bool haveSameName(const Dim &lhs, const Dim &rhs);

/// Creates the constant for an input that --fix-input fixes, at the start of its function. The
/// input's sizes must already fit the value.
FailureOr<Value> createFixedInput(BlockArgument input, const ShapeOptions::Fixed &fixed);

/// The verifier wants the output size of a convolution or a `qc.window` in its canonical formula.
/// If a substitution has changed that, this restores it and adds a reshape to the changed shape.
void restoreOutputSizeFormula(Operation *op);

/// Makes symbols that differ from each other, and from those that a function has.
class SymbolNamer {
public:
  SymbolNamer() = default;
  explicit SymbolNamer(func::FuncOp function);
  Dim makeSymbol(StringRef label);

private:
  llvm::StringSet<> used;
  llvm::StringMap<int64_t> repeats;
};

/// The assumptions under which a function is built; see importInAttempts.
struct Attempt {
  /// Whether to assume that sizes are equal if they have one name or meet in an operator, and that
  /// an index of unknown sign is not negative. Each run checks that.
  bool assumesUsualSizes = false;
  /// Set by the builder once it has handled a case that those assumptions would have ruled out.
  bool avoidedAssumption = false;
};

/// Builds a model's function. An op needs the shapes of its operands when it is created, so sizes
/// are unified as the ops are added, and not by a later pass; Unification.cpp has an example.
///
/// Where two symbols meet in an operator that broadcasts, either may be 1. The result's size is
/// then a new symbol, their join, and a `qc.broadcast` leads to it from each. That is exact, but
/// slow until `qc-hoist-broadcasts` has run.
class ModelBuilder : public OpBuilder {
public:
  /// Starts a function without inputs in the module.
  ModelBuilder(ModuleOp module, Attempt &attempt);
  /// For a pass that unifies the sizes of a finished function.
  ModelBuilder(func::FuncOp function, Attempt &attempt);

  Location locate(const Twine &name) { return NameLoc::get(getStringAttr(name)); }
  /// Gives each open size a symbol of its own, with the present name as its label.
  Type separateSizes(Type type);
  /// Returns null after an error.
  Value addInput(StringRef name, Type type);
  /// To be called once, after the last input is added.
  LogicalResult applyOptions(const ShapeOptions &options);
  LogicalResult finish(ArrayRef<std::string> names, ArrayRef<Value> outputs);

  /// Makes two sizes the same expression by a substitution in the whole function, and has each run
  /// check what that assumes. Reports an error if no such substitution exists.
  LogicalResult unify(Location loc, const Dim &lhs, const Dim &rhs);
  /// Unifies the sizes that the broadcast constraints leave no choice but to be equal.
  LogicalResult unifyImpliedSizes(Location loc);
  /// Unifies each symbol that a reshape drops with a likely equal one that it brings in. Exporters
  /// take the batch size for a reshape from whichever tensor is at hand.
  LogicalResult unifyReshapedSymbols(Location loc, const Dim &from, const Dim &to);
  /// Applies the substitutions so far to a size that was kept outside the function.
  Dim update(Dim dim) const;
  /// The same for the substitutions of symbols only.
  Dim updateSymbols(Dim dim) const;
  /// Whether a member of `rhs` that `lhs` lacks has the same name as a member of `lhs`.
  bool shareDimName(const Dim &lhs, const Dim &rhs) const;

  /// The size that two sizes broadcast to. Nothing if one is the constant 1, or if they have to be
  /// equal.
  std::optional<Dim> join(const Dim &lhs, const Dim &rhs);
  /// The same for two symbols of which one is late. `bind` makes a late symbol of a formula.
  std::optional<Dim> joinLate(const Dim &lhs, const Dim &rhs, function_ref<Dim(const Dim &)> bind);
  /// Lets `from` be either 1 or `to` in a run. False if it has to be `to`.
  bool allowBroadcast(const Dim &from, const Dim &to);
  /// Whether to require that an index of unknown sign is not negative, in place of handling both
  /// signs.
  bool assumesIndexSigns();

  /// A symbol for an op to bind.
  Dim makeLateSymbol(StringRef label);
  bool isLate(const Dim &size) const { return !findSymbols(size, lateSymbols).empty(); }
  /// Whether an equality of these sizes at the insertion point cannot be assumed in the whole
  /// function. That is so inside a region, which may not run, and for late sizes.
  bool isLocal(const Dim &lhs, const Dim &rhs) const;
  /// For local sizes that must be equal. Unifies those of their symbols that the file names alike.
  /// Returns a substitution that makes the rest equal, or null if none is needed.
  FailureOr<std::function<Dim(const Dim &)>> solveLocally(Location loc, const Dim &lhs,
                                                          const Dim &rhs);
  /// Takes an op out of the function. It stays in memory, since `sizes` may remember its values.
  void discard(Operation *op);

  func::FuncOp function;
  BroadcastConstraints constraints;
  SymbolNamer namer;
  SizeEvaluator sizes;
  /// Set by `applyOptions`. An importer may use either of each pair; `finish` removes the inputs.
  FixedInputs fixedInputs;
  /// The counters of the loops around the insertion point.
  Dims loopCounters;
  /// The conditions of the branches around it, where those are formulas of sizes.
  Dims sizeGuards;

private:
  /// Whether two symbols are equal in most runs: they have a member, or a member's name, in common.
  /// Unifying them restricts every run, so inside a region it takes more. There the file must give
  /// them one name, and no branch around the region may test either.
  bool likelyEqual(const Dim &lhs, const Dim &rhs) const;
  /// Pairs of likely equal symbols whose equality is the simplest explanation of `lhs == rhs`.
  SmallVector<SizePair> findSymbolsToUnify(const Dim &lhs, const Dim &rhs) const;
  bool mayBroadcast(const Dim &from, const Dim &to) const;
  /// One step of `unify`: solves the equation for one atom, and substitutes that.
  LogicalResult eliminate(Location loc, Dim lhs, Dim rhs);
  void substitute(const Dim::Atom &atom, const Dim &value);
  /// Where a gather's indices are computed from sizes alone, unifies the size of the gathered axis
  /// with the one of the same name in the indices' shape. Transformers read their attention masks
  /// so. This is no pass, since it rests on the names in the source file and refuses some inputs:
  /// a pass would do that to stored `qc` files too.
  LogicalResult unifyGatheredSymbols();

  Attempt &attempt;
  llvm::StringSet<> lateSymbols;
  Block discarded;
  /// In the order in which they were made.
  std::vector<std::pair<Dim::Atom, Dim>> substitutions;
  /// For each result of `joinLate`, the sizes that broadcast to it. The IR has this as the formula
  /// that the symbol is bound to.
  std::map<Dim, std::set<Dim>> lateJoins;
};

} // namespace mlir::qc

#endif
