// Pairs the layers of a quantized model with those of its float original. Quantizers rescale
// weights, and rename and reorder nodes, so layers are matched by structure and by the signs of
// their weights. If that leaves several candidates, their values on one sample decide.

#ifndef QUANTC_LIB_QUANTIZER_COMPARE_MATCHING_H
#define QUANTC_LIB_QUANTIZER_COMPARE_MATCHING_H

#include "quantc/Quantizer/ModelRunner.h"

namespace mlir::qc::quantizer {

/// A layer's output in both models. The two have the same elements in the same order, apart from
/// error.
struct MatchedLayer {
  std::string name;
  Value quantized, reference;
};

struct LayerMatching {
  /// In the order of the quantized model.
  std::vector<MatchedLayer> matched;
  std::vector<std::string> unmatchedProducts;
};

/// `sample` must be a valid input of both functions.
FailureOr<LayerMatching> matchLayers(func::FuncOp quantized, func::FuncOp reference,
                                     ArrayRef<Tensor> sample, ModelRunner &runner);

} // namespace mlir::qc::quantizer

#endif
