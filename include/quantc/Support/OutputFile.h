// How a command writes a file without losing the one that is there.

#ifndef QUANTC_SUPPORT_OUTPUTFILE_H
#define QUANTC_SUPPORT_OUTPUTFILE_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/Error.h"

namespace mlir::qc {

enum class OutputKind : uint8_t {
  /// Shared or static.
  Library,
  /// As text or as bytecode.
  QC,
  /// A listing, a plan, a Make rule or a report.
  Text
};

/// Fails if the file at `path` is neither of this kind nor plain text. It goes by the file's
/// content, so it protects models and data under any name.
llvm::Error checkReplaceable(StringRef path, OutputKind kind);

using WriteFn = function_ref<llvm::Error(raw_ostream &)>;

/// Writes beside `path` and renames, after `beforeRename` has succeeded too. The new file gets the
/// mode and the owner of the one that it replaces. Unlike llvm::writeToOutput it reports a failed
/// write, such as on a full disk, instead of aborting. `-` is standard output.
llvm::Error writeStaged(StringRef path, WriteFn write,
                        function_ref<llvm::Error()> beforeRename = nullptr);

inline llvm::Error writeStaged(StringRef path, StringRef content) {
  return writeStaged(path, [&](raw_ostream &os) {
    os << content;
    return llvm::Error::success();
  });
}

} // namespace mlir::qc

#endif
