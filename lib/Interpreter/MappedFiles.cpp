#include "quantc/Interpreter/MappedFiles.h"

#include <mutex>
#include <vector>

using namespace mlir;

namespace {

/// Pages belong to the process and not to a model, so there is one such list.
struct MappedFiles {
  static MappedFiles &get() {
    static MappedFiles all;
    return all;
  }

  std::mutex mutex;
  std::vector<std::weak_ptr<llvm::MemoryBuffer>> files;
};

} // namespace

std::shared_ptr<llvm::MemoryBuffer> qc::shareMappedFile(std::unique_ptr<llvm::MemoryBuffer> file) {
  std::shared_ptr<llvm::MemoryBuffer> shared = std::move(file);
  auto &[mutex, files] = MappedFiles::get();
  std::scoped_lock lock(mutex);
  llvm::erase_if(files, [](const auto &each) { return each.expired(); });
  files.push_back(shared);
  return shared;
}

void qc::releaseMappedPages() {
  auto &[mutex, files] = MappedFiles::get();
  std::scoped_lock lock(mutex);
  for (const auto &each : files)
    if (std::shared_ptr<llvm::MemoryBuffer> file = each.lock())
      file->dontNeedIfMmap();
}
