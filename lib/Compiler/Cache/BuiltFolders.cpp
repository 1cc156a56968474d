// The folders of `quantc build` in the cache. The Python package fills them, and takes turns
// itself.

#include "Cache/Folders.h"
#include "Cache/Hashes.h"
#include "Cache/Keys.h"
#include "quantc/Compiler/Cache.h"
#include "quantc/Target/Target.h"

using namespace mlir;
using namespace mlir::qc;

llvm::Expected<std::string> qc::locateBuiltFolder(const CacheOptions &cache, StringRef modelKey) {
  std::string compiler;
  if (llvm::Error error = identifyCompiler().moveInto(compiler))
    return error;
  llvm::Expected<std::vector<Target>> targets = resolveTargets({"usable"});
  if (!targets)
    return targets.takeError();
  std::string key = hashTexts({compiler, targets->front().getSpelling(), modelKey.str()});
  closeToOthers(cache.root);
  KeyFolder folder;
  if (llvm::Error error = folder.open(cache.root, key, /*creates=*/true))
    return llvm::createFileError(cache.root, std::move(error));
  std::string name = key + kBuiltExtension.str(), path = folder.getPublicPath() + "/" + name;
  if (llvm::sys::fs::is_directory(path)) {
    markUsed(path);
    // This folder serves even if an old one cannot be removed.
    llvm::consumeError(trimCache(cache.root, cache.limit, name));
  }
  return path;
}
