#include "quantc/Interpreter/MappedFiles.h"

#include <mutex>
#include <sys/mman.h>
#include <unistd.h>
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

/// LLVM's dontNeedIfMmap calls posix_madvise, which glibc ignores.
void qc::releasePages(const llvm::MemoryBuffer &buffer) {
  if (buffer.getBufferKind() != llvm::MemoryBuffer::MemoryBuffer_MMap)
    return;
  size_t before = reinterpret_cast<uintptr_t>(buffer.getBufferStart()) % getpagesize();
  madvise(const_cast<char *>(buffer.getBufferStart() - before), before + buffer.getBufferSize(),
          MADV_DONTNEED);
}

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
      releasePages(*file);
}
