#include "quantc/Support/OutputFile.h"

#include "quantc/files.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::qc;

static bool mayReplace(StringRef path, qc_file_kind_t found, OutputKind kind) {
  switch (found) {
  case QC_FILE_EMPTY:
  case QC_FILE_TEXT:
  case QC_FILE_HTML:
  case QC_FILE_PLAN:
    return true;
  case QC_FILE_SHARED_LIBRARY:
  case QC_FILE_STATIC_LIBRARY:
    return kind == OutputKind::Library;
  case QC_FILE_QC:
    return kind == OutputKind::QC;
  case QC_FILE_BINARY:
    // Under a name that only an output would have, this is an earlier output that is damaged.
    return llvm::is_contained({".so", ".a", ".mlirbc"}, llvm::sys::path::extension(path));
  default:
    return false;
  }
}

llvm::Error qc::checkReplaceable(StringRef path, OutputKind kind) {
  if (StringRef folder = llvm::sys::path::parent_path(path); !folder.empty())
    if (std::error_code error = llvm::sys::fs::access(folder, llvm::sys::fs::AccessMode::Exist))
      return llvm::createFileError(path, error);
  if (path == "-" || !llvm::sys::fs::is_regular_file(path))
    return llvm::Error::success();
  auto file = llvm::MemoryBuffer::getFile(path, /*IsText=*/false, /*RequiresNullTerminator=*/false);
  if (!file)
    return llvm::createFileError(path, file.getError());
  qc_file_kind_t found = qc_identify((*file)->getBufferStart(), (*file)->getBufferSize());
  if (mayReplace(path, found, kind))
    return llvm::Error::success();
  return llvm::createFileError(
      path, llvm::createStringError(Twine("that would replace ") + qc_file_kind_name(found) +
                                    "; remove it, or choose another name"));
}
