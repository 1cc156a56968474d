// Compiles a model's file. `quantc compile` is a thin layer over this.

#ifndef QUANTC_COMPILER_COMPILER_H
#define QUANTC_COMPILER_COMPILER_H

#include "quantc/Compiler/Hooks.h"
#include "quantc/Compiler/ModelSource.h"
#include "quantc/Compiler/Summary.h"
#include "llvm/Support/FileSystem.h"

namespace mlir::qc {

struct CompileOptions {
  enum class Emit : uint8_t { SharedObject, Archive, Imported, QC, Kernels, LLVM, Assembly };

  std::string output;
  Emit emit = Emit::SharedObject;
  std::vector<Target> targets;
  /// A C identifier; the library exports `<prefix>_get`. Empty means the output's name.
  std::string prefix;
  /// Where to write a Make rule for the output, if anywhere.
  std::string depfile = {};
  /// Options that are applied only if they fit the model. Its path is not used.
  ModelSource optional = {};
};

struct CompileResult {
  struct OptionalFlag {
    Flag flag;
    bool isApplied = true;
  };

  std::string output;
  /// The source that was given, with the optional flags that were applied.
  ModelSource source;
  /// It leaves out each flag that the source overrides by having one of the same name and subject.
  std::vector<OptionalFlag> optionalFlags;
  /// All that were read, the model first.
  std::vector<SourceFile> files;
  /// Only a library has one.
  std::optional<Summary> summary;
  /// Whether the cache already held the library.
  bool isCacheHit = false;
  /// Set if the output is the library in the cache. Other users may be able to rename the cache's
  /// folders, so whoever opens the output must check that it is the file with this status.
  std::optional<llvm::sys::fs::file_status> statusInCache;
};

/// Writes the output and, beside a library, a C header of the same name. If it fails, earlier files
/// stay as they were.
FailureOr<CompileResult> compileModel(const ModelSource &source, const CompileOptions &options,
                                      const CompilerHooks &hooks);

} // namespace mlir::qc

#endif
