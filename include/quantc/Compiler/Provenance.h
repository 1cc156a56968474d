// What a compiled model was made from, and how.

#ifndef QUANTC_COMPILER_PROVENANCE_H
#define QUANTC_COMPILER_PROVENANCE_H

#include "quantc/Compiler/ModelSource.h"
#include "llvm/Support/JSON.h"

namespace mlir::qc {

struct CompileOptions;

/// It holds no folder and no time, so that equal inputs give equal libraries.
struct Provenance {
  struct Source {
    std::string name, sha256;
  };

  /// Reads the files again to hash them. It touches no IR, so it may run on another thread.
  static llvm::Expected<Provenance> of(ArrayRef<SourceFile> files, const ModelSource &source,
                                       const CompileOptions &options);

  std::string version;
  /// The model comes first.
  std::vector<Source> sources;
  /// The flags that affect the library, one argument each, for a person to read or repeat.
  std::vector<std::string> options;
};

llvm::json::Value toJSON(const Provenance &provenance);
bool fromJSON(const llvm::json::Value &json, Provenance &provenance, llvm::json::Path path);
void printProvenance(const Provenance &provenance, raw_ostream &os);

} // namespace mlir::qc

#endif
