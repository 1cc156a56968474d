// The values that a quantized model and its float original both compute. Quantizers rename nodes
// and rescale weights, so these are matched by structure, and by the signs of the weights.

#ifndef QUANTC_LIB_QUANTIZER_CHECKPOINTS_H
#define QUANTC_LIB_QUANTIZER_CHECKPOINTS_H

#include "quantc/Quantizer/Workbench.h"

namespace mlir::qc::quantizer {

/// The two values have the same elements in the same order, apart from error.
struct Checkpoint {
  std::string name;
  Value quantized, reference;
};

struct Checkpoints {
  /// In the order of the quantized model.
  std::vector<Checkpoint> matched;
  std::vector<std::string> unmatchedProducts;
};

/// `sample` fits both functions.
Checkpoints matchCheckpoints(func::FuncOp quantized, func::FuncOp reference,
                             ArrayRef<Tensor> sample);

} // namespace mlir::qc::quantizer

#endif
