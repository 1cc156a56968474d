// The commands of the quantc program. Each reports its errors through the hooks.

#ifndef QUANTC_TOOLS_QUANTC_COMMANDS_H
#define QUANTC_TOOLS_QUANTC_COMMANDS_H

#include "quantc/Compiler/Cache.h"
#include "quantc/Quantizer/Quantizer.h"

namespace mlir::qc {

/// Prints a line about a library, or the whole result as JSON.
LogicalResult compileAndReport(const ModelSource &source, const CompileOptions &options,
                               const std::optional<CacheOptions> &cache, bool asJson,
                               const CompilerHooks &hooks);

/// Reads the cache's folder and its limit from the environment.
llvm::Expected<CacheOptions> readCacheVariables();
void printCache(const CacheOptions &cache);

struct EvaluateOptions {
  /// Paths, each optionally after `NAME=`.
  std::vector<std::string> inputs;
  std::string outputFolder;
  /// Runs the model as the importer left it.
  bool imported = false;
  /// Each pass that changes the results gets a folder for them inside `outputFolder`.
  bool eachPass = false;
  /// Without one, random operators draw other values in each run.
  std::optional<uint64_t> seed = {};
};

/// Runs the model in the interpreter.
LogicalResult evaluateModel(const ModelSource &source, const EvaluateOptions &options,
                            const CompilerHooks &hooks);

struct QuantizeOptions {
  QuantizerOptions method;
  /// The folder is empty text if there are no samples.
  std::string sampleFolder, output;
};

/// Writes a `qc` file, and prints what was done.
LogicalResult quantizeModel(const ModelSource &source, const QuantizeOptions &options,
                            const CompilerHooks &hooks, raw_ostream &os);

struct CompareOptions {
  /// The float model, and the folder of samples.
  std::string reference, sampleFolder;
  /// Where to write a web page, if anywhere.
  std::string report;
  bool asJson = false;
};

LogicalResult compareModels(const ModelSource &source, const CompareOptions &options,
                            const CompilerHooks &hooks, raw_ostream &os);

/// Prints docs/operators.md, or the names of PyTorch's operators as JSON.
void describeOperators(bool asJson);

/// Describes a model, or a compiled one without loading it.
LogicalResult inspectModel(const ModelSource &source, bool asJson, const CompilerHooks &hooks,
                           raw_ostream &os);

} // namespace mlir::qc

#endif
