#include "quantc/Driver/OutputFile.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "quantc/files.h"
#include "llvm/BinaryFormat/Magic.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::qc;

/// Empty for content that no command writes.
static std::optional<OutputKind> findKind(llvm::MemoryBufferRef file) {
  StringRef content = file.getBuffer(), start = content.take_front(1 << 16);
  llvm::file_magic magic = llvm::identify_magic(content);
  if (magic == llvm::file_magic::elf_shared_object || magic == llvm::file_magic::archive)
    return OutputKind::Library;
  if (start.starts_with_insensitive("<!doctype html"))
    return OutputKind::Text;
  // Bytecode keeps the names of a dialect and of its ops apart.
  if (isBytecode(file))
    return content.contains(StringRef("plan", sizeof "plan")) &&
                   content.contains(StringRef("signature", sizeof "signature"))
               ? OutputKind::Text
               : OutputKind::QC;
  auto isText = [](char c) { return static_cast<unsigned char>(c) >= ' ' || llvm::isSpace(c); };
  if (!llvm::all_of(start, isText) || qc_explain_content(start.data(), start.size()))
    return std::nullopt;
  bool isModel = content.contains("func.func") && !content.contains("plan.signature");
  return isModel ? OutputKind::QC : OutputKind::Text;
}

/// Whether the content is no known format, and the name is one that only an output would have.
static bool isDamagedOutput(StringRef path, StringRef content) {
  bool isOnnxOrZip = content.starts_with("\x08") || content.starts_with("PK");
  return !isOnnxOrZip && !qc_explain_content(content.data(), content.size()) &&
         llvm::is_contained({".so", ".a", ".mlirbc"}, llvm::sys::path::extension(path));
}

llvm::Error qc::checkReplaceable(StringRef path, OutputKind kind) {
  if (path == "-" || !llvm::sys::fs::is_regular_file(path))
    return llvm::Error::success();
  auto file = llvm::MemoryBuffer::getFile(path, /*IsText=*/false, /*RequiresNullTerminator=*/false);
  if (!file)
    return llvm::createFileError(path, file.getError());
  StringRef content = (*file)->getBuffer();
  std::optional<OutputKind> found = content.empty() ? kind : findKind(**file);
  if (found ? found == kind || found == OutputKind::Text : isDamagedOutput(path, content))
    return llvm::Error::success();
  StringRef what = !found                    ? "a model or data in another format"
                   : found == OutputKind::QC ? "a qc file"
                                             : "a compiled library";
  return llvm::createFileError(path,
                               llvm::createStringError("that would replace " + what +
                                                       "; remove it, or choose another name"));
}
