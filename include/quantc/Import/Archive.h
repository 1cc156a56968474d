// A zip file as NumPy writes it, or as PyTorch does, with all its entries in one folder.

#ifndef QUANTC_IMPORT_ARCHIVE_H
#define QUANTC_IMPORT_ARCHIVE_H

#include "mlir/IR/Location.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/MemoryBuffer.h"

#include <memory>

namespace mlir::qc {

class Archive {
public:
  /// Errors, here and later, are reported at `loc`. Returns null after one.
  static std::shared_ptr<Archive> open(Location loc, StringRef path);

  Location getLoc() const { return loc; }
  /// Names leave out the folder.
  bool has(const Twine &name) const { return entries.contains(name.str()); }
  /// Returns null after an error. An entry is read once while anything holds it.
  std::shared_ptr<const std::string> read(const Twine &name);

  struct Bytes {
    std::shared_ptr<const char> data;
    int64_t size;
  };
  /// Like `read`, but points into the file if the entry lies there uncompressed and aligned.
  std::optional<Bytes> map(const Twine &name, size_t alignment);

  Archive(Location loc, std::shared_ptr<llvm::MemoryBuffer> file)
      : loc(loc), file(std::move(file)) {}

private:
  struct Entry {
    uint64_t headerOffset, packedBytes, bytes;
    uint32_t checksum;
    uint16_t method;
    std::weak_ptr<const std::string> content = {};
    bool isChecked = false;
  };

  static std::optional<llvm::StringMap<Entry>> readDirectory(StringRef zip);
  /// Reports an error unless `content` has the entry's size and checksum.
  bool check(const Twine &name, Entry &entry, StringRef content);

  Location loc;
  std::shared_ptr<llvm::MemoryBuffer> file;
  llvm::StringMap<Entry> entries;
};

} // namespace mlir::qc

#endif
