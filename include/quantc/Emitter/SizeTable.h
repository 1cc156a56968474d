// The sizes that the runtime computes, with overflow checks, before it runs any kernel.

#ifndef QUANTC_EMITTER_SIZETABLE_H
#define QUANTC_EMITTER_SIZETABLE_H

#include "quantc/Dialect/Model.h"
#include "quantc/abi.h"

#include <variant>

namespace mlir::qc {

/// The number of threads in a run. It may decide how work is cut into tasks, but never a result.
inline Dim getThreadCount() { return Dim::symbol("#threads"); }

/// Ids are handed out in order. So a table that is given the same symbols and the same sizes, in
/// the same order, gives them the same ids.
class SizeTable {
public:
  /// A symbol is the size of an input, what some other sizes broadcast to, or the name of a
  /// formula. A symbol without a definition is late.
  using Definition = std::variant<SymbolSource, Dims, Dim>;

  explicit SizeTable(std::map<std::string, Definition> symbols) : symbols(std::move(symbols)) {}

  /// Equal sizes have one id.
  qc_size_id_t add(const Dim &dim);
  /// `op` is QC_SIZE_ADD or a later one.
  qc_size_id_t combine(uint32_t op, qc_size_id_t lhs, qc_size_id_t rhs);

  /// Returns a symbol such as `#block_rows.2` that stands for `formula`, which must not be
  /// negative. Sizes that are built on it then stay short when printed. A constant is returned as
  /// it is.
  Dim abbreviate(StringRef role, const Dim &formula);
  /// The name and the formula of each symbol from `abbreviate`, in order.
  ArrayRef<std::pair<std::string, Dim>> getAbbreviations() const { return abbreviations; }

  /// Declares a symbol that has a value of its own in each task. The table cannot hold a size with
  /// such a symbol, so a kernel computes that itself, and `abbreviate` returns it as it is.
  void declareLocal(const Dim &symbol) { localSymbols.insert(symbol); }
  bool isLocal(const Dim &dim) const {
    return llvm::any_of(localSymbols, [&](const Dim &symbol) { return dim.mentions(symbol); });
  }

  /// The late symbols in a size, in order.
  SmallVector<Dim> findLateSymbols(const Dim &dim) const;
  /// The sizes that are computed from any of these, in order.
  std::vector<qc_size_id_t> findDependents(ArrayRef<qc_size_id_t> sources) const;

  /// The distinct sizes that `add` was given, in order.
  ArrayRef<Dim> getAdded() const { return added; }
  ArrayRef<qc_size_rule_t> getRules() const { return rules; }

private:
  qc_size_id_t addSum(const Dim &dim);
  qc_size_id_t addBroadcast(const Dims &given);
  qc_size_id_t addAtom(const Dim::Atom &atom);
  qc_size_id_t addRule(uint32_t op, uint32_t lhs, uint32_t rhs, int64_t constant = 0);

  std::map<std::string, Definition> symbols;
  llvm::StringMap<uint32_t> lateSymbols;
  std::set<Dim> localSymbols;
  std::map<Dim, qc_size_id_t> idsOfSizes;
  std::map<Dims, qc_size_id_t> broadcastIds;
  std::map<Dim::Atom, qc_size_id_t> atomIds;
  std::vector<Dim> added;
  std::vector<std::pair<std::string, Dim>> abbreviations;
  std::map<std::tuple<uint32_t, uint32_t, uint32_t, int64_t>, qc_size_id_t> ids;
  std::vector<qc_size_rule_t> rules;
};

} // namespace mlir::qc

#endif
