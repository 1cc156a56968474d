// The values that a quantized model and its float original both compute. Quantizers rescale
// weights, and rename and reorder nodes, so these are matched by structure and by the signs of the
// weights. Among siblings that agree in both, the values on one sample decide.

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
FailureOr<Checkpoints> matchCheckpoints(func::FuncOp quantized, func::FuncOp reference,
                                        ArrayRef<Tensor> sample, Workbench &workbench);

} // namespace mlir::qc::quantizer

#endif
