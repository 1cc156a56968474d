// Which convolutions Winograd's algorithm can compute.

#ifndef QUANTC_DIALECT_WINOGRAD_H
#define QUANTC_DIALECT_WINOGRAD_H

#include "quantc/Dialect/Ops.h"

namespace mlir::qc {

/// Whether the op meets C7 of `qc.conv`.
inline bool fitsWinograd(ConvOp op) {
  auto isPlain3 = [](const Window &window) {
    return window.size == 3 && window.step == 1 && window.dilation == 1;
  };
  return op.getType().getElementType().isF32() && op.getGroups() == 1 && getRank(op) == 4 &&
         llvm::all_of(op.getWindows(), isPlain3);
}

} // namespace mlir::qc

#endif
