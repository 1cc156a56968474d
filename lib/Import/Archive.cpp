#include "quantc/Import/Archive.h"

#include "mlir/IR/Diagnostics.h"
#include "llvm/Support/FileSystem.h"

#include <minizip/unzip.h>

using namespace mlir;
using namespace mlir::qc;

/// The most that deflate can expand.
static constexpr uint64_t kMaxExpansion = 1032;
/// From here on a zip file has 64-bit sizes and offsets, which Debian's minizip misreads.
static constexpr uint64_t kByteLimit = UINT32_MAX;

Archive::Archive(Location loc, void *zip) : loc(loc), zip(zip, unzClose) {}

std::shared_ptr<Archive> Archive::open(Location loc, StringRef path) {
  auto archive = std::make_shared<Archive>(loc, unzOpen64(path.str().c_str()));
  void *zip = archive->zip.get();
  int status = zip ? unzGoToFirstFile(zip) : UNZ_BADZIPFILE;
  uint64_t fileBytes = 0, total = 0;
  if (llvm::sys::fs::file_size(path, fileBytes))
    status = UNZ_ERRNO;
  if (fileBytes >= kByteLimit) {
    emitError(loc, "a zip archive must be below 4 GB");
    return nullptr;
  }
  llvm::StringMap<Entry> all;
  for (; status == UNZ_OK; status = unzGoToNextFile(zip)) {
    unz_file_info64 info;
    unz64_file_pos position;
    std::array<char, 4096> name = {};
    if (unzGetCurrentFileInfo64(zip, &info, name.data(), name.size() - 1, nullptr, 0, nullptr, 0) ||
        unzGetFilePos64(zip, &position))
      break;
    // Entries may overlap, so only their sum bounds the work.
    total = llvm::SaturatingAdd<uint64_t>(total, info.uncompressed_size);
    if (info.uncompressed_size >= kByteLimit || total / kMaxExpansion > fileBytes) {
      emitError(loc) << "the archive's entry '" << name.data() << "' is too large; each must be "
                     << "below 4 GB, and all within " << kMaxExpansion << " times the file's size";
      return nullptr;
    }
    all[name.data()] = {position.pos_in_zip_directory, position.num_of_file, info.uncompressed_size,
                        info.crc != 0};
  }
  if (status != UNZ_END_OF_LIST_OF_FILE) {
    emitError(loc, "the zip archive is truncated or damaged");
    return nullptr;
  }

  // Zipping a folder again may add levels above it, or take its own away.
  std::optional<StringRef> folder;
  for (StringRef name : all.keys()) {
    StringRef file = name.substr(name.rfind('/') + 1), parent = name.drop_back(file.size());
    if ((file == "data.pkl" || file == "archive_format") &&
        (!folder || parent.size() < folder->size()))
      folder = parent;
  }
  for (const auto &[name, entry] : all)
    if (name.starts_with(folder.value_or("")))
      archive->entries[name.drop_front(folder.value_or("").size())] = entry;
  return archive;
}

std::shared_ptr<const std::string> Archive::read(const Twine &name) {
  auto found = entries.find(name.str());
  if (found == entries.end()) {
    emitError(loc) << "the archive lacks its entry '" << name << "'";
    return nullptr;
  }
  Entry &entry = found->second;
  if (std::shared_ptr<const std::string> known = entry.content.lock())
    return known;

  unz64_file_pos position = {entry.position, entry.number};
  bool intact = !unzGoToFilePos64(zip.get(), &position) && !unzOpenCurrentFile(zip.get());
  auto content = std::make_shared<std::string>(entry.bytes, '\0');
  for (uint64_t done = 0; intact && done < entry.bytes;) {
    int count = unzReadCurrentFile(zip.get(), content->data() + done,
                                   std::min<uint64_t>(entry.bytes - done, INT_MAX));
    intact = count > 0;
    done += count;
  }
  if (!intact || (unzCloseCurrentFile(zip.get()) != UNZ_OK && entry.hasChecksum)) {
    emitError(loc) << "the archive's entry '" << name << "' is damaged";
    return nullptr;
  }
  entry.content = content;
  return content;
}
