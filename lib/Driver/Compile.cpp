#include "Library.h"
#include "LoadedModel.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::qc;

using Emit = CompileOptions::Emit;

static std::string getEntryName(const CompileOptions &options) {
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

static llvm::Error writeLibrary(Objects &objects, StringRef header, const CompileOptions &options) {
  return writeStaged(
      options.output,
      [&](raw_ostream &os) {
        return options.emit == Emit::Archive ? objects.writeArchive(os)
                                             : objects.writeSharedObject(os);
      },
      [&] { return writeStaged(getHeaderPath(options.output), header); });
}

LogicalResult qc::compileModel(const ModelSource &source, const CompileOptions &options) {
  LoadedModel model;
  using Stage = LoadedModel::Stage;
  if (failed(
          model.load(source, options.emit == Emit::Imported ? Stage::Imported : Stage::Optimized)))
    return failure();
  bool isLibrary = options.emit == Emit::SharedObject || options.emit == Emit::Archive;
  if (failed(model.checkOutputPath(options.output)))
    return failure();
  if (isLibrary && (options.output == "-" || options.output == getHeaderPath(options.output)))
    return model.emitError() << "a library needs a file name that its header can stand beside";
  if (options.emit == Emit::Imported || options.emit == Emit::QC)
    return model.checkWritten(writeQC(model.getModule(), options.output));

  using Format = CodeGenOptions::Format;
  Summary summary = Summary::of(model.getFunction(), options.targets);
  CodeGenOptions code = {options.targets, getEntryName(options),
                         llvm::formatv("{0}", toJSON(summary))};
  if (isLibrary) {
    Objects objects;
    if (failed(objects.generate(model.getFunction(), code)))
      return failure();
    return model.checkWritten(writeLibrary(objects, makeHeader(code.entry, summary), options));
  }
  code.format = options.emit == Emit::LLVM ? Format::LLVM : Format::Assembly;
  SmallString<0> text;
  llvm::raw_svector_ostream stream(text);
  if (failed(generateCode(model.getFunction(), code, stream)))
    return failure();
  return model.checkWritten(writeStaged(options.output, text.str()));
}
