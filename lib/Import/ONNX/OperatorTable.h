// The ONNX operators that can be imported.

#ifndef QUANTC_LIB_IMPORT_ONNX_OPERATORTABLE_H
#define QUANTC_LIB_IMPORT_ONNX_OPERATORTABLE_H

#include "Node.h"
#include "llvm/ADT/StringMap.h"

namespace mlir::qc::onnx_import {

inline constexpr int64_t kLatestOpset = 25;

struct Opsets {
  int64_t first, last = kLatestOpset;
};

struct Inputs {
  static constexpr int kAny = INT_MAX;
  int required, most = required;
};

class OperatorTable {
public:
  struct Entry {
    Opsets opsets;
    Inputs inputs;
    LogicalResult (*import)(Node &);
  };

  void add(StringRef name, Opsets opsets, Inputs inputs, LogicalResult (*import)(Node &)) {
    entries.try_emplace(name, Entry{opsets, inputs, import});
  }
  const Entry *find(StringRef name) const {
    auto found = entries.find(name);
    return found == entries.end() ? nullptr : &found->second;
  }

private:
  llvm::StringMap<Entry> entries;
};

void registerElementwiseOps(OperatorTable &table);
void registerIndexingOps(OperatorTable &table);
void registerProductOps(OperatorTable &table);
void registerQuantizationOps(OperatorTable &table);
void registerReductionOps(OperatorTable &table);
void registerShapeOps(OperatorTable &table);
void registerSourceOps(OperatorTable &table);

} // namespace mlir::qc::onnx_import

#endif
