// The block types of GGUF files.

#ifndef QUANTC_LIB_IMPORT_TORCH_GGUFBLOCKS_H
#define QUANTC_LIB_IMPORT_TORCH_GGUFBLOCKS_H

#include "quantc/Interpreter/BlockWeights.h"

namespace mlir::qc::torch_import {

/// `rows` holds bytes, with whole blocks of a type such as `Q4_K` along its last axis. Each row
/// becomes a column of the result. Returns nothing after an error.
std::optional<BlockWeights> readGgufBlocks(Location loc, const Tensor &rows, StringRef typeName);

} // namespace mlir::qc::torch_import

#endif
