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

/// Fails if the file at `path` may be a model of another kind, a part of one, or a sample. It goes
/// by content, so it also protects what the command does not read, under any name.
llvm::Error checkReplaceable(StringRef path, OutputKind kind);

using WriteFn = function_ref<llvm::Error(raw_ostream &)>;

/// Writes beside `path` and renames, after `beforeRename` has succeeded too. A file that is
/// replaced passes on its mode and its owner. Unlike llvm::writeToOutput it reports a failed write,
/// such as on a full disk, instead of aborting. `-` is standard output.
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
