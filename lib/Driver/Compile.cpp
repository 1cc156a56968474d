#include "Library.h"
#include "LoadedModel.h"
#include "StagedFile.h"
#include "mlir/Bytecode/BytecodeWriter.h"
#include "quantc/CodeGen/CodeGen.h"
#include "llvm/Support/FileSystem.h"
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

static llvm::Error writeLibrary(StringRef object, const CodeGenOptions &code,
                                const Summary &summary, const CompileOptions &options) {
  auto package = options.emit == Emit::Archive ? writeArchive : linkSharedObject;
  return writeStaged(
      options.output,
      [&](raw_ostream &os) {
        return package(object, code.targets.front().machine.architecture, os);
      },
      [&] { return writeStaged(getHeaderPath(options.output), makeHeader(code.entry, summary)); });
}

static llvm::Error writeQC(ModuleOp module, StringRef path) {
  return writeStaged(path, [&](raw_ostream &os) -> llvm::Error {
    if (!path.ends_with(".mlirbc"))
      module.print(os, OpPrintingFlags().enableDebugInfo());
    else if (failed(writeBytecodeToFile(module, os)))
      return llvm::createStringError("the model has no bytecode form");
    return llvm::Error::success();
  });
}

LogicalResult qc::compileModel(const ModelSource &source, const CompileOptions &options) {
  LoadedModel model;
  using Stage = LoadedModel::Stage;
  if (failed(
          model.load(source, options.emit == Emit::Imported ? Stage::Imported : Stage::Optimized)))
    return failure();
  auto check = [&](llvm::Error error) -> LogicalResult {
    if (error)
      return model.emitError() << "cannot write " << llvm::toString(std::move(error));
    return success();
  };
  bool isLibrary = options.emit == Emit::SharedObject || options.emit == Emit::Archive;
  if (llvm::sys::fs::equivalent(source.path, options.output))
    return model.emitError() << "the output would replace the model";
  if (isLibrary && (options.output == "-" || options.output == getHeaderPath(options.output)))
    return model.emitError() << "a library needs a file name that its header can stand beside";
  if (options.emit == Emit::Imported || options.emit == Emit::QC)
    return check(writeQC(model.getModule(), options.output));

  using Format = CodeGenOptions::Format;
  Summary summary = Summary::of(model.getFunction(), options.targets);
  CodeGenOptions code = {options.targets, getEntryName(options),
                         llvm::formatv("{0}", toJSON(summary))};
  if (!isLibrary)
    code.format = options.emit == Emit::LLVM ? Format::LLVM : Format::Assembly;
  SmallString<0> generated;
  llvm::raw_svector_ostream stream(generated);
  if (failed(generateCode(model.getFunction(), code, stream)))
    return failure();
  if (isLibrary)
    return check(writeLibrary(generated, code, summary, options));
  return check(writeStaged(options.output, generated.str()));
}
