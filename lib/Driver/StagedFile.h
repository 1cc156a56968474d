// Output that replaces an earlier file only when it is complete.

#ifndef QUANTC_LIB_DRIVER_STAGEDFILE_H
#define QUANTC_LIB_DRIVER_STAGEDFILE_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/FileSystem.h"

namespace mlir::qc {

using WriteFn = function_ref<llvm::Error(raw_ostream &)>;

/// Writes beside `path` and renames, after `beforeRename` has succeeded too. Unlike
/// llvm::writeToOutput it reports a failed write, such as on a full disk, instead of aborting.
/// `-` is standard output.
llvm::Error writeStaged(StringRef path, WriteFn write,
                        function_ref<llvm::Error()> beforeRename = nullptr);

inline llvm::Error writeStaged(StringRef path, StringRef content) {
  return writeStaged(path, [&](raw_ostream &os) {
    os << content;
    return llvm::Error::success();
  });
}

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
