// What `quantc inspect` tells of a model. A compiled model carries it as JSON.

#ifndef QUANTC_COMPILER_SUMMARY_H
#define QUANTC_COMPILER_SUMMARY_H

#include "quantc/Compiler/Provenance.h"
#include "quantc/Dialect/Model.h"
#include "quantc/Target/Target.h"
#include "llvm/Support/JSON.h"

namespace mlir::qc {

struct Summary {
  struct Port {
    std::string name, type;
    std::vector<std::string> shape;
  };
  struct FloatProduct {
    std::string name, reason;
    int64_t macs = 0;
  };

  /// The function must be optimized, since that decides which products run in int8.
  static Summary of(func::FuncOp function, ArrayRef<Target> targets);
  double getInt8Share() const;
  double getInt16Share() const;

  std::vector<Port> inputs, outputs;
  std::vector<std::string> targets;
  /// The sizes at which multiply-adds are counted.
  std::map<std::string, int64_t> assumedSizes;
  int64_t totalMacs = 0;
  /// The multiply-adds for which the file quantizes both operands.
  int64_t quantizedMacs = 0;
  int64_t int8Macs = 0, int16Macs = 0;
  std::vector<FloatProduct> floatProducts;
  /// Whether it has random operators.
  bool isRandom = false;
  /// What an ONNX file declares: its inputs, outputs and metadata. Null for other formats.
  llvm::json::Value declarations = nullptr;
  /// Only a compiled model has it.
  std::optional<Provenance> provenance;
};

llvm::json::Value toJSON(const Summary &summary);
bool fromJSON(const llvm::json::Value &json, Summary &summary, llvm::json::Path path);
void printSummary(const Summary &summary, raw_ostream &os);

/// Prints a label and its text as one line of a summary. The text may hold names from a model.
void printField(raw_ostream &os, StringRef label, const std::string &text);

} // namespace mlir::qc

#endif
