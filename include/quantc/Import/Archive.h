// A zip file as NumPy writes it, or as PyTorch does, with all its entries in one folder.

#ifndef QUANTC_IMPORT_ARCHIVE_H
#define QUANTC_IMPORT_ARCHIVE_H

#include "mlir/IR/Location.h"
#include "llvm/ADT/StringMap.h"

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

  Archive(Location loc, void *zip);

private:
  struct Entry {
    uint64_t position, number, bytes;
    bool hasChecksum;
    std::weak_ptr<const std::string> content = {};
  };

  Location loc;
  std::unique_ptr<void, int (*)(void *)> zip;
  llvm::StringMap<Entry> entries;
};

} // namespace mlir::qc

#endif
