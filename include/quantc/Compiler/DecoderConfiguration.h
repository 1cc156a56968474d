// Reads what transformers and ONNX Runtime GenAI's builder write beside a decoder.

#ifndef QUANTC_COMPILER_DECODERCONFIGURATION_H
#define QUANTC_COMPILER_DECODERCONFIGURATION_H

#include "quantc/Dialect/Generation.h"

namespace mlir::qc {

struct DecoderConfiguration {
  /// A folder with no such files gives the defaults.
  static llvm::Expected<DecoderConfiguration> read(StringRef folder);

  /// The files that were read.
  std::vector<std::string> paths;
  std::optional<int64_t> contextLength;
  /// The model's sliding window, if the exporter says that it gave it to no layer.
  std::optional<int64_t> lostWindow;
  /// The output that follows an input of the past.
  std::map<std::string, std::string> presents;
  /// The files of the decoder, the encoder and the embedding, where they are named.
  std::string fileName, encoderFileName, embeddingFileName;
  bool hasEncoder = false;
  /// Their start token is the one for a decoder with no encoder, and `decoderStart` the other.
  TokenRules rules;
  TokenRules::Tokens decoderStart;
};

} // namespace mlir::qc

#endif
