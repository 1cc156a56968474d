#include "Cache/Hashes.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Threading.h"
#include "llvm/Support/xxhash.h"

#include <atomic>
#include <future>

using namespace mlir;
using namespace mlir::qc;
namespace fs = llvm::sys::fs;

/// A chunk of this size stays in the processor's cache between its reading and its hashing.
static constexpr size_t kChunkBytes = 512 << 10;
static constexpr size_t kMinChunksPerThread = 4;
/// More threads would only wait for memory.
static constexpr size_t kMaxThreads = 8;

std::string qc::hashTexts(ArrayRef<std::string> texts) {
  llvm::BLAKE3 hash;
  for (const std::string &text : texts) {
    hash.update(std::to_string(text.size()) + ":");
    hash.update(text);
  }
  return llvm::toHex(hash.final<kHashDigits / 2>(), /*LowerCase=*/true);
}

/// Hashes the hashes of a file's chunks, so the result does not depend on the number of threads.
static llvm::Expected<std::string> hashChunks(StringRef path,
                                              std::string (*hashChunk)(ArrayRef<uint8_t>)) {
  llvm::Expected<fs::file_t> file = fs::openNativeFileForRead(path);
  if (!file)
    return llvm::createFileError(path, file.takeError());
  llvm::scope_exit closer([&] { std::ignore = fs::closeFile(*file); });
  fs::file_status status;
  if (std::error_code error = fs::status(*file, status))
    return llvm::createFileError(path, error);

  std::vector<std::string> hashes(llvm::divideCeil(status.getSize(), kChunkBytes));
  std::atomic<size_t> next = 0;
  auto takeChunks = [&]() -> std::error_code {
    std::vector<char> chunk(kChunkBytes);
    for (size_t index = next++; index < hashes.size(); index = next++) {
      llvm::Expected<size_t> bytes = fs::readNativeFileSlice(*file, chunk, index * kChunkBytes);
      if (!bytes)
        return llvm::errorToErrorCode(bytes.takeError());
      hashes[index] = hashChunk(llvm::arrayRefFromStringRef({chunk.data(), *bytes}));
    }
    return {};
  };
  size_t threads = std::min<size_t>({hashes.size() / kMinChunksPerThread, kMaxThreads,
                                     llvm::hardware_concurrency().compute_thread_count()});
  std::vector<std::future<std::error_code>> helpers;
  for (size_t count = 1; count < threads; ++count)
    helpers.push_back(std::async(takeChunks));
  std::error_code error = takeChunks();
  for (std::future<std::error_code> &helper : helpers)
    if (std::error_code failure = helper.get())
      error = failure;
  if (error)
    return llvm::createFileError(path, error);
  return hashTexts(hashes);
}

llvm::Expected<std::string> qc::hashFile(StringRef path) {
  return hashChunks(path,
                    [](ArrayRef<uint8_t> chunk) { return llvm::toHex(llvm::BLAKE3::hash(chunk)); });
}

llvm::Expected<std::string> qc::checksumFile(StringRef path) {
  return hashChunks(
      path, [](ArrayRef<uint8_t> chunk) { return std::to_string(llvm::xxh3_64bits(chunk)); });
}
