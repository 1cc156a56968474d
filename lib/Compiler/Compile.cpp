#include "Header.h"
#include "quantc/CodeGen/Pipelines.h"
#include "quantc/Compiler/LoadedModel.h"
#include "quantc/Link/Objects.h"
#include "quantc/Support/StatusLine.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

#include <future>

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

/// Whether writing one path would replace the other, though neither may exist yet.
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

/// The user names only the library, and may not expect that a file beside it is written too.
static LogicalResult checkHeaderPath(LoadedModel &model, const CompileOptions &options) {
  std::string path = getHeaderPath(options.output);
  if (failed(model.checkOutputPath(path)))
    return failure();
  if (isSamePlace(path, options.depfile))
    return model.emitError() << "--depfile would replace the library's header";
  if (!llvm::sys::fs::is_regular_file(path))
    return success();
  auto header = llvm::MemoryBuffer::getFile(path);
  if (header && ((*header)->getBuffer().empty() || (*header)->getBuffer().starts_with(kHeaderMark)))
    return success();
  return model.emitError() << "the library's header would replace '" << path
                           << "', which quantc did not write; move it, or choose another output";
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

static std::string escapeForMake(StringRef path) {
  std::string escaped;
  for (char c : path) {
    if (c == ' ' || c == '#' || c == '$')
      escaped += c == '$' ? '$' : '\\';
    escaped += c;
  }
  return escaped;
}

static LogicalResult writeDepfile(LoadedModel &model, const CompileOptions &options) {
  if (options.depfile.empty())
    return success();
  std::string rule = escapeForMake(options.output) + ":";
  for (const LoadedModel::File &file : model.getFiles()) {
    SmallString<256> path(file.path);
    if (std::error_code error = llvm::sys::fs::make_absolute(path))
      return model.checkWritten(llvm::createFileError(options.depfile, error));
    rule += " " + escapeForMake(path);
  }
  return model.checkWritten(writeStaged(options.depfile, rule + "\n"));
}

static LogicalResult lowerToLLVMDialect(LoadedModel &model, ArrayRef<Target> targets) {
  return model.runPipeline([&](OpPassManager &passes) {
    buildPlanPipelines(passes, targets);
    buildLLVMPipeline(passes);
  });
}

static LogicalResult writePlan(LoadedModel &model, const CompileOptions &options) {
  if (failed(model.runPipeline(
          [&](OpPassManager &passes) { buildPlanPipelines(passes, options.targets); })))
    return failure();
  return model.checkWritten(writeQC(model.getModule(), options.output));
}

static LogicalResult writeListing(LoadedModel &model, const CompileOptions &options) {
  using Format = ObjectOptions::Format;
  Architecture architecture = options.targets.front().machine.architecture;
  ObjectOptions code = {architecture, getEntryName(options), "",
                        options.emit == Emit::LLVM ? Format::LLVM : Format::Assembly,
                        getRuntimeSymbol(architecture)};
  SmallString<0> text;
  llvm::raw_svector_ostream stream(text);
  if (failed(lowerToLLVMDialect(model, options.targets)) ||
      failed(translateToObject(model.getModule(), code, model.getTiming(), stream)))
    return failure();
  return model.checkWritten(writeStaged(options.output, text.str()));
}

static LogicalResult buildLibrary(LoadedModel &model, const ModelSource &source,
                                  const CompileOptions &options, raw_ostream &os) {
  if (options.output == "-" || options.output == getHeaderPath(options.output))
    return model.emitError() << "a library needs a file name that its header can stand beside";
  if (failed(checkHeaderPath(model, options)))
    return failure();
  Summary summary = Summary::of(model.getFunction(), options.targets);
  std::string targets = llvm::join(summary.targets, ", ");
  StatusLine::show("generating code for " + targets);
  // Hashing a large model takes as long as compiling it.
  std::future hashing =
      std::async([&] { return Provenance::of(model.getFiles(), source, options); });
  LogicalResult lowered = lowerToLLVMDialect(model, options.targets);
  if (llvm::Error error = hashing.get().moveInto(summary.provenance))
    return model.emitError() << "cannot read " << llvm::toString(std::move(error));
  ObjectOptions code = {options.targets.front().machine.architecture, getEntryName(options),
                        llvm::formatv("{0}", toJSON(summary))};
  Objects objects;
  if (failed(lowered) || failed(objects.generate(model.getModule(), code, model.getTiming())))
    return failure();
  // Linking reads the weights from a file, so the compiler gives up its own copy first.
  model.discard();
  StatusLine::show("linking");
  TimingScope linking = model.getTiming().nest("Link");
  if (failed(model.checkWritten(writeLibrary(objects, makeHeader(code.entry, summary), options))))
    return failure();
  StatusLine::show("");
  // A pipe or a device has no size, and may be standard output itself.
  if (llvm::sys::fs::file_status file;
      !llvm::sys::fs::status(options.output, file) && llvm::sys::fs::is_regular_file(file))
    os << llvm::formatv("{0}: {1:F2} MB for {2}, with {3:P1} of the multiply-adds in int8\n",
                        options.output, static_cast<double>(file.getSize()) / 1e6, targets,
                        summary.getInt8Share());
  return success();
}

static LogicalResult writeOutput(LoadedModel &model, const ModelSource &source,
                                 const CompileOptions &options, raw_ostream &os) {
  if (getOutputKind(options.emit) == OutputKind::QC)
    return model.checkWritten(writeQC(model.getModule(), options.output));
  if (options.emit == Emit::Kernels)
    return writePlan(model, options);
  if (options.emit == Emit::LLVM || options.emit == Emit::Assembly)
    return writeListing(model, options);
  return buildLibrary(model, source, options, os);
}

LogicalResult qc::compileModel(const ModelSource &source, const CompileOptions &options,
                               raw_ostream &os) {
  LoadedModel model;
  StatusLine status(model.getContext());
  StatusLine::show("importing and optimizing");
  using Stage = LoadedModel::Stage;
  Stage stage = options.emit == Emit::Imported ? Stage::Imported : Stage::Optimized;
  if (failed(options.quantizeFloat ? loadQuantized(model, source, stage)
                                   : model.load(source, stage)) ||
      failed(model.skipPadding(source)) || failed(model.checkOutputPath(options.output)) ||
      failed(model.checkOutputPath(options.depfile)))
    return failure();
  if (isSamePlace(options.depfile, options.output))
    return model.emitError() << "--depfile would replace the output";
  if (failed(model.checkWritten(checkReplaceable(options.output, getOutputKind(options.emit)))) ||
      failed(model.checkWritten(checkReplaceable(options.depfile, OutputKind::Text))))
    return failure();
  StatusLine::show("");
  return success(succeeded(writeOutput(model, source, options, os)) &&
                 succeeded(writeDepfile(model, options)));
}
