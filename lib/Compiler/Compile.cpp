#include "Compilation.h"
#include "Outputs.h"
#include "quantc/CodeGen/Pipelines.h"
#include "llvm/Support/FormatVariadic.h"

#include <future>

using namespace mlir;
using namespace mlir::qc;

using Emit = CompileOptions::Emit;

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

LogicalResult qc::generateObjects(LoadedModel &model, const CompileOptions &options,
                                  CompileResult &result, Objects &objects) {
  Summary &summary = result.summary.emplace(Summary::of(model.getFunction(), options.targets));
  summary.declarations = model.getDeclarations();
  model.getHooks().showProgress("generating code for " + llvm::join(summary.targets, ", "));
  // Hashing a large model takes as long as compiling it.
  std::future hashing =
      std::async([&] { return Provenance::of(result.files, result.source, options); });
  LogicalResult lowered = lowerToLLVMDialect(model, options.targets);
  if (llvm::Error error = hashing.get().moveInto(summary.provenance))
    return emitSystemError(model.getContext())
           << "cannot read " << llvm::toString(std::move(error));
  ObjectOptions code = {options.targets.front().machine.architecture, getEntryName(options),
                        llvm::formatv("{0}", toJSON(summary))};
  if (failed(lowered) || failed(objects.generate(model.getModule(), code, model.getTiming())))
    return failure();
  // Linking reads the weights from a file, so the compiler frees its own copy first.
  model.discard();
  model.getHooks().showProgress("linking");
  return success();
}

static LogicalResult buildLibrary(LoadedModel &model, const CompileOptions &options,
                                  CompileResult &result) {
  Objects objects;
  if (failed(generateObjects(model, options, result, objects)))
    return failure();
  TimingScope linking = model.getTiming().nest("Link");
  llvm::Error error = writeLibrary(options, *result.summary, [&](raw_ostream &os) {
    return options.emit == Emit::Archive ? objects.writeArchive(os) : objects.writeSharedObject(os);
  });
  model.getHooks().showProgress("");
  return model.check(std::move(error));
}

static LogicalResult writeOutput(LoadedModel &model, const CompileOptions &options,
                                 CompileResult &result) {
  switch (options.emit) {
  case Emit::SharedObject:
  case Emit::Archive:
    return buildLibrary(model, options, result);
  case Emit::Imported:
  case Emit::QC:
    return model.checkWritten(writeQC(model.getModule(), options.output));
  case Emit::Kernels:
    return writePlan(model, options);
  case Emit::LLVM:
  case Emit::Assembly:
    return writeListing(model, options);
  }
  llvm_unreachable("unknown kind of output");
}

FailureOr<CompileResult> qc::compileModel(const ModelSource &source, const CompileOptions &options,
                                          const CompilerHooks &hooks) {
  CompileResult result;
  std::unique_ptr<LoadedModel> model = loadForCompiling(source, options, hooks, result);
  if (!model || failed(model->check(checkOutputPaths(options, result.files))) ||
      failed(writeOutput(*model, options, result)) ||
      failed(model->check(writeDepfile(options, result.files))))
    return failure();
  return result;
}
