// The decoder of a model that also sees or hears takes embeddings in place of tokens. A graph of
// its own makes them.

#ifndef QUANTC_TRANSFORMS_SEPARATEEMBEDDING_H
#define QUANTC_TRANSFORMS_SEPARATEEMBEDDING_H

#include "llvm/ADT/StringRef.h"

namespace mlir::qc {

/// The name by which `qc-form-generator` knows that graph.
inline constexpr llvm::StringLiteral kEmbeddingFunction = "embedding";
/// What exporters call the decoder's input for the embeddings.
inline constexpr llvm::StringLiteral kEmbeddingsInput = "inputs_embeds";

} // namespace mlir::qc

#endif
