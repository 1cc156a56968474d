// What the compiler is asked to read.

#ifndef QUANTC_COMPILER_MODELSOURCE_H
#define QUANTC_COMPILER_MODELSOURCE_H

#include "quantc/Import/Import.h"

namespace mlir::qc {

/// How to make a generator of a decoder.
struct GenerationOptions {
  /// By default what the folder's configuration says.
  std::optional<int64_t> contextLength;
  /// For each input that takes a past state, the output that gives the next one.
  std::map<std::string, std::string> presents;
};

/// How the products that a model has in float are computed.
enum class Precision : uint8_t { Float32, Int16 };

/// The type in which a generator stores its keys and values.
enum class KVCache : uint8_t { AsInModel, Float32, Float16, Int8 };
/// As the flag and `qc-convert-caches` spell it.
StringRef getName(KVCache type);

/// A model's file, and the options that say how to read it.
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
  /// Has compileModel quantize a float model first, as `quantc quantize --dynamic` does.
  bool quantizeFloat = false;
  Precision precision = Precision::Float32;
  KVCache kvCache = KVCache::AsInModel;
  /// The input that masks the padding, if that is to be skipped.
  std::string paddedBy = {};
  /// If set, `path` may be a folder.
  std::optional<GenerationOptions> generation = std::nullopt;
  /// The arrays that gave some of `shapes`, each optionally after `NAME=`.
  std::vector<std::string> exampleFiles = {};
};

/// One option of a ModelSource, so that each can be listed, applied or skipped alone.
struct Flag {
  /// Such as `--dim`.
  std::string name;
  /// The input or the size that it names, if it may be given for several.
  std::string subject;
  /// The whole flag as one argument, with the names of files but not their folders.
  std::string text;
  std::function<void(ModelSource &)> addTo;
};

/// The options that are set, in a fixed order.
std::vector<Flag> listFlags(const ModelSource &source);

/// A file that the compiler reads.
struct SourceFile {
  /// The name of a side file is the one that its ONNX model uses.
  std::string name, path;
  /// A pipe cannot be read again, so its content is kept.
  std::string pipedContent = {};
  /// Whether the model names it for its external data.
  bool isSideFile = false;
};

/// The files that the options name: a state dict, and the arrays that fix inputs.
std::vector<SourceFile> listFilesOfFlags(const ModelSource &source);

/// Refuses an output that is one of the inputs, by whatever path or link.
llvm::Error checkIsNoInput(StringRef output, ArrayRef<SourceFile> inputs);

} // namespace mlir::qc

#endif
