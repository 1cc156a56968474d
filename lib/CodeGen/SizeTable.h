// The sizes that the runtime computes, with overflow checks, before it runs any kernel.

#ifndef QUANTC_LIB_CODEGEN_SIZETABLE_H
#define QUANTC_LIB_CODEGEN_SIZETABLE_H

#include "quantc/Dialect/Model.h"
#include "quantc/abi.h"

namespace mlir::qc::codegen {

class SizeTable {
public:
  explicit SizeTable(func::FuncOp function)
      : sources(getSymbolSources(function)), broadcasts(getBroadcastSymbols(function)) {}

  /// Equal sizes have one id.
  qc_size_id_t add(const Dim &dim);
  /// `op` is QC_SIZE_ADD or a later one.
  qc_size_id_t combine(uint32_t op, qc_size_id_t lhs, qc_size_id_t rhs);

  ArrayRef<qc_size_rule_t> getRules() const { return rules; }

private:
  qc_size_id_t addBroadcast(const Dims &given);
  qc_size_id_t addAtom(const Dim::Atom &atom);
  qc_size_id_t addRule(uint32_t op, uint32_t lhs, uint32_t rhs, int64_t constant = 0);

  std::map<std::string, SymbolSource> sources;
  std::map<std::string, Dims> broadcasts;
  std::map<Dims, qc_size_id_t> broadcastIds;
  std::map<std::tuple<uint32_t, uint32_t, uint32_t, int64_t>, qc_size_id_t> ids;
  std::vector<qc_size_rule_t> rules;
};

} // namespace mlir::qc::codegen

#endif
