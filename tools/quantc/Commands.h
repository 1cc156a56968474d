// The commands of the quantc program. Each reports its errors on standard error.

#ifndef QUANTC_TOOLS_QUANTC_COMMANDS_H
#define QUANTC_TOOLS_QUANTC_COMMANDS_H

#include "quantc/Compiler/Compiler.h"
#include "quantc/Quantizer/Quantizer.h"

namespace mlir::qc {

/// Interprets the model as it was imported. `inputs` are paths, each optionally after `NAME=`. With
/// `eachPass`, a pass that changes the results gets a folder for them inside `outputFolder`.
/// Without a `seed`, random operators get a new one.
LogicalResult evaluateModel(const ModelSource &source, ArrayRef<std::string> inputs,
                            const std::string &outputFolder, bool eachPass,
                            std::optional<uint64_t> seed);

struct QuantizeOptions {
  QuantizerOptions method;
  /// The folder may be empty text.
  std::string sampleFolder, output;
};

/// Writes a `qc` file, and prints what was done.
LogicalResult quantizeModel(const ModelSource &source, const QuantizeOptions &options,
                            raw_ostream &os);

struct CompareOptions {
  /// The float model, and the folder of samples.
  std::string reference, sampleFolder;
  /// Where to write a web page, if anywhere.
  std::string report;
  bool asJson = false;
};

LogicalResult compareModels(const ModelSource &source, const CompareOptions &options,
                            raw_ostream &os);

/// The type and sizes of an array. `flag` is its path, optionally after `NAME=`.
std::optional<ShapeOptions::Input> readExampleInput(StringRef flag);

/// `value` is a number, `true`, `false` or the path of an array.
std::optional<ShapeOptions::Fixed> readFixedInput(StringRef name, StringRef value);

/// Prints docs/operators.md.
void describeOperators(raw_ostream &os);

/// Describes a model, or a compiled one without loading it.
LogicalResult inspectModel(const ModelSource &source, bool asJson, raw_ostream &os);

} // namespace mlir::qc

#endif
