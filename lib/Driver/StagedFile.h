// Output that replaces an earlier file only when it is complete.

#ifndef QUANTC_LIB_DRIVER_STAGEDFILE_H
#define QUANTC_LIB_DRIVER_STAGEDFILE_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/FileUtilities.h"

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

/// A file that lasts as long as this object.
class TemporaryFile {
public:
  llvm::Error create(WriteFn write);
  llvm::Error create(StringRef content);
  const char *getPath() { return path.c_str(); }

private:
  SmallString<128> path;
  llvm::FileRemover remover;
};

} // namespace mlir::qc

#endif
