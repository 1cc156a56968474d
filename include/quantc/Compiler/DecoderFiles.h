// Finds the parts of a decoder in what Optimum or ONNX Runtime GenAI's builder has written.

#ifndef QUANTC_COMPILER_DECODERFILES_H
#define QUANTC_COMPILER_DECODERFILES_H

#include "quantc/Compiler/DecoderConfiguration.h"

namespace mlir::qc {

struct DecoderFiles {
  /// `path` is a folder, or the decoder's own file, beside which the other parts lie.
  static llvm::Expected<DecoderFiles> find(StringRef path);

  /// The encoder and the embedding are empty if there is none. The two decoders may be one file.
  std::string encoder, embedding, first, later;
  DecoderConfiguration configuration;
};

} // namespace mlir::qc

#endif
