#include "Outputs.h"

#include "Header.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::qc;

using Emit = CompileOptions::Emit;

std::string qc::getEntryName(const CompileOptions &options) {
  std::string prefix = options.prefix;
  if (prefix.empty()) {
    prefix = llvm::sys::path::stem(options.output);
    std::replace_if(prefix.begin(), prefix.end(), [](char c) { return !llvm::isAlnum(c); }, '_');
    if (prefix.empty() || !llvm::isAlpha(prefix.front()))
      prefix.insert(0, "model_");
  }
  return prefix + "_get";
}

static std::string getHeaderPath(StringRef output) {
  SmallString<128> path(output);
  llvm::sys::path::replace_extension(path, "h");
  return path.str().str();
}

/// Whether two paths name the same file, which need not exist yet.
static bool isSamePlace(StringRef a, StringRef b) {
  namespace path = llvm::sys::path;
  auto getFolder = [](StringRef file) {
    return path::has_parent_path(file) ? path::parent_path(file) : ".";
  };
  return path::filename(a) == path::filename(b) &&
         llvm::sys::fs::equivalent(getFolder(a), getFolder(b));
}

static OutputKind getOutputKind(Emit emit) {
  if (emit == Emit::SharedObject || emit == Emit::Archive)
    return OutputKind::Library;
  return emit == Emit::Imported || emit == Emit::QC ? OutputKind::QC : OutputKind::Text;
}

static llvm::Error explainWriteError(llvm::Error error) {
  if (error)
    return llvm::createStringError("cannot write " + llvm::toString(std::move(error)));
  return llvm::Error::success();
}

/// The user names only the library, and may not expect that a file beside it is written too.
static llvm::Error checkHeaderPath(const CompileOptions &options, ArrayRef<SourceFile> inputs) {
  std::string path = getHeaderPath(options.output);
  if (options.output == "-" || options.output == path)
    return llvm::createStringError("a library needs a file name that its header can stand beside");
  if (llvm::Error error = checkIsNoInput(path, inputs))
    return error;
  if (isSamePlace(path, options.depfile))
    return llvm::createStringError("--depfile would replace the library's header");
  if (!llvm::sys::fs::is_regular_file(path))
    return llvm::Error::success();
  auto header = llvm::MemoryBuffer::getFile(path);
  if (header && ((*header)->getBuffer().empty() || (*header)->getBuffer().starts_with(kHeaderMark)))
    return llvm::Error::success();
  return llvm::createStringError(
      "the library's header would replace '" + path +
      "', which quantc did not write; move it, or choose another output");
}

llvm::Error qc::checkOutputPaths(const CompileOptions &options, ArrayRef<SourceFile> inputs) {
  if (isSamePlace(options.depfile, options.output))
    return llvm::createStringError("--depfile would replace the output");
  OutputKind kind = getOutputKind(options.emit);
  for (auto [path, pathKind] :
       {std::pair(&options.output, kind), std::pair(&options.depfile, OutputKind::Text)}) {
    if (llvm::Error error = checkIsNoInput(*path, inputs))
      return error;
    if (llvm::Error error = checkReplaceable(*path, pathKind))
      return explainWriteError(std::move(error));
  }
  return kind == OutputKind::Library ? checkHeaderPath(options, inputs) : llvm::Error::success();
}

llvm::Error qc::writeLibrary(const CompileOptions &options, const Summary &summary, WriteFn write) {
  auto writeHeader = [&] {
    return writeStaged(getHeaderPath(options.output), makeHeader(getEntryName(options), summary));
  };
  return explainWriteError(writeStaged(options.output, write, writeHeader));
}

static std::string escapeForMake(StringRef path) {
  std::string escaped;
  for (char c : path) {
    if (c == ' ' || c == '#' || c == '$')
      escaped += c == '$' ? '$' : '\\';
    escaped += c;
  }
  return escaped;
}

llvm::Error qc::writeDepfile(const CompileOptions &options, ArrayRef<SourceFile> inputs) {
  if (options.depfile.empty())
    return llvm::Error::success();
  std::string rule = escapeForMake(options.output) + ":";
  for (const SourceFile &file : inputs) {
    SmallString<256> path(file.path);
    if (std::error_code error = llvm::sys::fs::make_absolute(path))
      return explainWriteError(llvm::createFileError(options.depfile, error));
    rule += " " + escapeForMake(path);
  }
  return explainWriteError(writeStaged(options.depfile, rule + "\n"));
}
