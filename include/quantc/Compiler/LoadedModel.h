// A model in memory, with the context that holds it.

#ifndef QUANTC_COMPILER_LOADEDMODEL_H
#define QUANTC_COMPILER_LOADEDMODEL_H

#include "mlir/Pass/PassManager.h"
#include "quantc/Compiler/Compiler.h"
#include "quantc/Support/Text.h"

namespace mlir::qc {

struct DecoderFiles;

/// While it lives, diagnostics are printed as `file: error: node: message`.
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

  struct File {
    /// An ONNX model's side file is named as the model names it.
    std::string name, path;
    /// Kept, since a pipe cannot be read again.
    std::string pipedContent = {};
  };

  LoadedModel();
  LogicalResult load(const ModelSource &source, Stage stage);
  /// Goes on as if `replacement`, which belongs to this context, had been read from the same files.
  LogicalResult replace(OwningOpRef<ModuleOp> replacement, Stage stage);
  /// Becomes the generator of these parts, which belong to this context. `encoder` may be null.
  LogicalResult makeGenerator(const DecoderFiles &parts, const GenerationOptions &options,
                              func::FuncOp encoder, func::FuncOp first, func::FuncOp later);
  /// Applies `--padded-by`, if the source has it, to a model that has been loaded.
  LogicalResult skipPadding(const ModelSource &source);
  /// Runs passes as MLIR's flags for printing and timing ask. Code generation ends the function.
  LogicalResult runPipeline(function_ref<void(OpPassManager &)> build);
  /// Frees the module and the data of its constants. Errors can still be reported.
  void discard();
  TimingScope &getTiming() { return timing; }

  ModuleOp getModule() { return *module; }
  func::FuncOp getFunction() { return function; }
  /// All that were read, the model first.
  ArrayRef<File> getFiles() const { return files; }
  MLIRContext *getContext() { return &context; }
  InFlightDiagnostic emitError() { return mlir::emitError(UnknownLoc::get(&context)); }
  /// Refuses the path of a file that was read.
  LogicalResult checkOutputPath(StringRef output);
  /// Reports the result of writing a file.
  LogicalResult checkWritten(llvm::Error error);

private:
  /// Reads the file at `path`.
  OwningOpRef<ModuleOp> read(const ModelSource &source);
  LogicalResult import(const ModelSource &source, const std::string &file);
  LogicalResult importGenerator(const ModelSource &source, const GenerationOptions &options);
  LogicalResult adoptWrapper(OwningOpRef<ModuleOp> wrapper);
  LogicalResult advance(const ModelSource &source, Stage stage);

  MLIRContext context;
  DefaultTimingManager timer;
  TimingScope timing;
  std::string path;
  std::vector<File> files;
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
