// Files that stand in for an output until it is complete.

#ifndef QUANTC_SUPPORT_STAGEDFILE_H
#define QUANTC_SUPPORT_STAGEDFILE_H

#include "quantc/Support/OutputFile.h"
#include "llvm/Support/FileSystem.h"

namespace mlir::qc {

/// A private file that lasts as long as this object, or until a signal ends the process.
class TemporaryFile {
public:
  ~TemporaryFile();
  llvm::Error create(WriteFn write);
  llvm::Error create(StringRef content);
  /// Replaces a part of the file that has its path now, which may be a linker's output.
  llvm::Error overwrite(uint64_t offset, StringRef content);
  const char *getPath() { return file->TmpName.c_str(); }

private:
  std::optional<llvm::sys::fs::TempFile> file;
};

} // namespace mlir::qc

#endif
