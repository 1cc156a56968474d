// What a compiled model was made from, and how.

#ifndef QUANTC_COMPILER_PROVENANCE_H
#define QUANTC_COMPILER_PROVENANCE_H

#include "quantc/Compiler/LoadedModel.h"
#include "llvm/Support/JSON.h"

namespace mlir::qc {

/// Holds no folder and no time, so equal inputs give equal libraries.
struct Provenance {
  struct Source {
    std::string name, sha256;
  };

  /// Reads the files again, and touches no IR. So it may be called beside code generation.
  static llvm::Expected<Provenance> of(ArrayRef<LoadedModel::File> files, const ModelSource &source,
                                       const CompileOptions &options);

  std::string version;
  /// The model comes first.
  std::vector<Source> sources;
  /// The flags that affect the library, one argument each.
  std::vector<std::string> options;
};

llvm::json::Value toJSON(const Provenance &provenance);
bool fromJSON(const llvm::json::Value &json, Provenance &provenance, llvm::json::Path path);
void printProvenance(const Provenance &provenance, raw_ostream &os);

} // namespace mlir::qc

#endif
