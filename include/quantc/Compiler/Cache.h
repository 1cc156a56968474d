// Keeps compiled libraries under hashes of what they were compiled from.

#ifndef QUANTC_COMPILER_CACHE_H
#define QUANTC_COMPILER_CACHE_H

#include "quantc/Compiler/Compiler.h"

namespace mlir::qc {

struct CacheOptions {
  /// The cache's folder. If it is empty, the user has none, and the cache cannot be used.
  std::string root;
  /// When a new library takes the cache past this many bytes, the least recently used ones go.
  uint64_t limit = 0;
  /// With this, a library that is not found is not added.
  bool isReadOnly = false;
};

/// Compiles a shared library unless the cache holds it, and repeats its warnings if it does.
///
/// If the options name an output, the library is copied there, and a cache that cannot be used only
/// costs a warning. If not, the library in the cache is the output, and the lack of one is an error
/// of the kind Message::Kind::Cache. The source may not be a generator.
FailureOr<CompileResult> compileWithCache(const ModelSource &source, const CompileOptions &options,
                                          const CacheOptions &cache, const CompilerHooks &hooks);

/// The private place for a built folder, of this compiler and this processor's target. If there is
/// one, it counts as used, and the cache is trimmed.
llvm::Expected<std::string> locateBuiltFolder(const CacheOptions &cache, StringRef modelKey);

struct CacheEntry {
  /// A library, or a built folder.
  std::string path;
  llvm::sys::TimePoint<> lastUsed;
  uint64_t bytes;
  bool isBuiltFolder = false;
};

/// This user's entries, the least recently used first.
std::vector<CacheEntry> listCache(StringRef root);

/// What an entry was compiled from. Empty if it is damaged, or another release wrote it.
std::optional<Provenance> readProvenance(const CacheEntry &entry);

/// Removes the least recently used entries until the rest fit in `limit` bytes, but never the one
/// whose file is named `keep`. A process that has loaded a library goes on running it.
llvm::Error trimCache(StringRef root, uint64_t limit, StringRef keep = {});

} // namespace mlir::qc

#endif
