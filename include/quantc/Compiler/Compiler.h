// Compiles a model's file to a library.

#ifndef QUANTC_COMPILER_COMPILER_H
#define QUANTC_COMPILER_COMPILER_H

#include "quantc/Import/Import.h"
#include "quantc/Target/Target.h"

namespace mlir::qc {

/// How to make a generator of a decoder.
struct GenerationOptions {
  /// By default what the folder's configuration says.
  std::optional<int64_t> contextLength;
  /// The output that follows an input of the past.
  std::map<std::string, std::string> presents;
};

/// A model file of any supported format, which is recognized by its content.
struct ModelSource {
  std::string path;
  ShapeOptions shapes;
  TorchOptions torch = {};
  /// Runs qc-quantize-dynamically.
  bool quantizeDynamically = false;
  /// Lets qc-restore-indices remove a quantization.
  bool unquantizeIndices = false;
  /// Lets qc-check-subnormals change the weights.
  bool zeroSubnormalWeights = false;
  /// The input that masks the padding, if that is to be skipped.
  std::string paddedBy = {};
  /// If set, `path` may be a folder.
  std::optional<GenerationOptions> generation = std::nullopt;
  /// The arrays that gave some of `shapes`, each optionally after `NAME=`.
  std::vector<std::string> exampleFiles = {};
};

struct CompileOptions {
  enum class Emit : uint8_t { SharedObject, Archive, Imported, QC, Kernels, LLVM, Assembly };

  std::string output;
  Emit emit = Emit::SharedObject;
  std::vector<Target> targets;
  /// A C identifier; the library exports `<prefix>_get`. Empty means the output's name.
  std::string prefix;
  /// Where to write a Make rule for the output, if anywhere.
  std::string depfile = {};
  /// First quantizes a float model, as quantizeModel does with `isDynamic`.
  bool quantizeFloat = false;
};

/// A library comes with a header of the same name, and a line about it on `os`. Earlier files stay
/// as they are on failure.
LogicalResult compileModel(const ModelSource &source, const CompileOptions &options,
                           raw_ostream &os);

} // namespace mlir::qc

#endif
