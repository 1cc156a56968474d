// A model as a whole: its verification, its names, and the conditions on the sizes of its inputs.

#ifndef QUANTC_DIALECT_MODEL_H
#define QUANTC_DIALECT_MODEL_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "quantc/Dialect/Ops.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::qc {

/// The attribute that names an argument or a result.
inline constexpr StringLiteral kNameAttr = "qc.name";
/// The attribute of an argument that callers may give with a size of 1 on some axes. It lists the
/// sizes as given, and a run starts by broadcasting the input to the argument's type.
inline constexpr StringLiteral kGivenSizesAttr = "qc.given_sizes";

/// The highest rank of any tensor in a model.
inline constexpr int64_t kMaxRank = 8;

/// The module's only function, or null after an error.
func::FuncOp getModelFunction(ModuleOp module);

/// False for a per-channel op whose axis is absent or has another size than its parameters.
bool hasResolvedAxis(Operation *op);

/// Checks that passes have resolved what op verifiers let through: module attributes and channel
/// axes.
LogicalResult verifyExecutable(Operation *op);
/// Checks that every argument is a qc tensor.
LogicalResult verifyInputs(func::FuncOp function);
/// Checks the inputs, that every op is executable, and that every symbol is the size of an input
/// or has been bound.
LogicalResult verifyModel(func::FuncOp function);

std::string getInputName(func::FuncOp function, unsigned index);
std::string getOutputName(func::FuncOp function, unsigned index);

/// The source node behind a location, such as `MatMul 'query'`; empty if there is none.
std::string getNodeName(Location loc);
/// The source node behind an op, or else the op's own name.
std::string getNodeName(Operation *op);

/// Where a symbol gets its value.
struct SymbolSource {
  unsigned input;
  unsigned axis;
};
/// An input's sizes as the caller gives them; see kGivenSizesAttr.
Dims getGivenDims(func::FuncOp function, unsigned input);
/// The first input axis whose given size is each symbol.
std::map<std::string, SymbolSource> getSymbolSources(func::FuncOp function);
/// The symbols that stand for what several input sizes broadcast to, each with those sizes. One is
/// defined by a `qc.join_sizes`, or by being in the type of an argument that has other given sizes.
std::map<std::string, Dims> getBroadcastSymbols(func::FuncOp function);

/// A condition that a run must meet: `margin >= 0`.
struct Requirement {
  std::string getMessage() const { return node + ": " + problem; }

  Dim margin;
  std::string node, problem;
};
/// The conditions that are not known to hold, both stated by `qc.require` and implied by ops.
struct Requirements {
  /// Those that are checked when a run starts.
  std::vector<Requirement> early;
  /// Those that are checked just before an op, since it lies in a region or they have late symbols.
  llvm::MapVector<Operation *, std::vector<Requirement>> late;
};
Requirements collectRequirements(func::FuncOp function);
/// Lists the conditions under which `from` is either 1 or `to`.
void requireOneOrEqual(const Dim &from, const Dim &to, RequireFn require);

/// The symbols that the function's ops bind.
llvm::StringSet<> getLateSymbols(func::FuncOp function);

/// Whether a run can check the requirement from its inputs' sizes, before its first kernel.
bool isCheckedAtStart(RequireOp op, const llvm::StringSet<> &lateSymbols);

/// Returns the members of `symbols` that occur in `dim`, in order and without duplicates.
SmallVector<std::string> findSymbols(const Dim &dim, const llvm::StringSet<> &symbols);

/// A bound on `dim` that is constant or stated by a `qc.require` outside any region.
std::optional<int64_t> findUpperBound(func::FuncOp function, const Dim &dim);

/// Whether a size in one op's attributes or results is not a constant.
bool hasOpenSize(Operation *op);
/// Changes the sizes in one op's attributes, results and region arguments. False if none changes.
bool substituteSizes(Operation *op, function_ref<Dim(const Dim &)> substitute);
/// Replaces an atom in all types and attributes. Requirements keep the atom unless it is a symbol,
/// since they may be what makes the replacement valid.
void substituteAtom(func::FuncOp function, const Dim::Atom &atom, const Dim &value);

} // namespace mlir::qc

#endif
