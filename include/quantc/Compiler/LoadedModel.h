// A model in memory, with the context that holds it.

#ifndef QUANTC_COMPILER_LOADEDMODEL_H
#define QUANTC_COMPILER_LOADEDMODEL_H

#include "quantc/Compiler/Hooks.h"
#include "quantc/Compiler/ModelSource.h"
#include "quantc/Support/Text.h"

namespace mlir::qc {

struct DecoderFiles;

/// The diagnostics of its context go to the hooks, with the path of the file that is being read.
class LoadedModel {
public:
  enum class Stage : uint8_t {
    /// As the importer left it.
    Imported,
    /// With only the repairs that any execution needs, unless a flag asks for a later pass.
    Executable,
    /// Simplified, with its quantization still as the file has it.
    Prepared,
    Optimized
  };

  explicit LoadedModel(CompilerHooks given);
  LogicalResult load(const ModelSource &source, Stage stage);
  /// Goes on as if `replacement`, which belongs to this context, had been read from the same files.
  LogicalResult replace(OwningOpRef<ModuleOp> replacement, Stage stage,
                        Precision precision = Precision::Float32);
  /// Becomes the generator of a module as `qc-form-generator` takes it, with the settings of these
  /// files. The module belongs to this context.
  LogicalResult makeGenerator(const DecoderFiles &parts, GenerationOptions options,
                              OwningOpRef<ModuleOp> decoder);
  /// Applies `--padded-by`, if the source has it, to a model that has been loaded.
  LogicalResult skipPadding(const ModelSource &source);
  /// Runs passes as the hooks configure them. After code generation getFunction is invalid.
  LogicalResult runPipeline(function_ref<void(OpPassManager &)> build);
  /// Frees the module and the data of its constants. Errors can still be reported.
  void discard();
  const CompilerHooks &getHooks() const { return hooks; }
  void setReporter(std::function<void(const Message &)> report) {
    hooks.report = std::move(report);
  }
  TimingScope &getTiming() { return hooks.timing ? *hooks.timing : untimed; }

  ModuleOp getModule() { return *module; }
  func::FuncOp getFunction() { return function; }
  /// All that were read, the model first.
  ArrayRef<SourceFile> getFiles() const { return files; }
  /// See Summary::declarations. A generator has none, since it has other inputs than its files.
  const llvm::json::Value &getDeclarations() const { return declarations; }
  MLIRContext *getContext() { return &context; }
  InFlightDiagnostic emitError() { return mlir::emitError(UnknownLoc::get(&context)); }
  /// Reports a system error, if there is one.
  LogicalResult check(llvm::Error error);
  /// The same, for the result of writing a file.
  LogicalResult checkWritten(llvm::Error error);
  LogicalResult checkOutputPath(StringRef output) { return check(checkIsNoInput(output, files)); }

private:
  LogicalResult import(const ModelSource &source, const std::string &file);
  LogicalResult importGenerator(const ModelSource &source, const GenerationOptions &options);
  LogicalResult formGenerator(const GenerationOptions &options);
  LogicalResult advance(const ModelSource &source, Stage stage);
  LogicalResult convertCaches(KVCache type);

  CompilerHooks hooks;
  std::string path;
  MLIRContext context;
  TimingScope untimed;
  std::vector<SourceFile> files;
  llvm::json::Value declarations = nullptr;
  OwningOpRef<ModuleOp> module;
  func::FuncOp function;
};

/// Loads what `quantc quantize --dynamic` makes of a float model.
LogicalResult loadQuantized(LoadedModel &model, const ModelSource &source,
                            LoadedModel::Stage stage);

/// As bytecode if the path ends in `.mlirbc`.
llvm::Error writeQC(ModuleOp module, StringRef path);

} // namespace mlir::qc

#endif
