#include "quantc/Support/OutputFile.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "quantc/abi.h"
#include "quantc/files.h"
#include "llvm/BinaryFormat/Magic.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::qc;

static bool isProgramOrLibrary(StringRef content) {
  llvm::file_magic magic = llvm::identify_magic(content);
  return magic == llvm::file_magic::elf_shared_object || magic == llvm::file_magic::archive;
}

/// A model's note ends its header with its type and its owner, in an archive's member too.
static bool hasModelNote(StringRef content) {
  std::string mark(sizeof(uint32_t), 0);
  llvm::support::endian::write32le(mark.data(), QC_NOTE_TYPE);
  return content.contains(mark.append(QC_NOTE_OWNER, sizeof QC_NOTE_OWNER));
}

/// Empty for content that no command writes.
static std::optional<OutputKind> findKind(llvm::MemoryBufferRef file) {
  StringRef content = file.getBuffer(), start = content.take_front(1 << 16);
  if (isProgramOrLibrary(content))
    return hasModelNote(content) ? std::optional(OutputKind::Library) : std::nullopt;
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
  return !isOnnxOrZip && !isProgramOrLibrary(content) &&
         !qc_explain_content(content.data(), content.size()) &&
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
  StringRef what = found == OutputKind::QC       ? "a qc file"
                   : found                       ? "a compiled library"
                   : isProgramOrLibrary(content) ? "a program or library that quantc did not write"
                                                 : "a model or data in another format";
  return llvm::createFileError(path,
                               llvm::createStringError("that would replace " + what +
                                                       "; remove it, or choose another name"));
}
