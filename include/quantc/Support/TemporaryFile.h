// A file that is removed again, unless it is given a name.

#ifndef QUANTC_SUPPORT_TEMPORARYFILE_H
#define QUANTC_SUPPORT_TEMPORARYFILE_H

#include "quantc/Support/OutputFile.h"
#include "llvm/Support/FileSystem.h"

namespace mlir::qc {

/// Only its owner can read it. It is also removed if a signal ends the process.
class TemporaryFile {
public:
  ~TemporaryFile();
  /// The default folder is the system's.
  llvm::Error create(WriteFn write, StringRef folder = {});
  llvm::Error create(StringRef content, StringRef folder = {});
  /// Replaces a part of the file at this path. A linker may have put another file there.
  llvm::Error overwrite(uint64_t offset, StringRef content);
  /// Renames the file, which then outlives this object.
  llvm::Error keep(const Twine &path);
  const char *getPath() { return file->TmpName.c_str(); }

private:
  std::optional<llvm::sys::fs::TempFile> file;
};

} // namespace mlir::qc

#endif
