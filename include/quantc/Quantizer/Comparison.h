// Where a quantized model departs from its float original. docs/quantization.md gives the method.

#ifndef QUANTC_QUANTIZER_COMPARISON_H
#define QUANTC_QUANTIZER_COMPARISON_H

#include "quantc/Quantizer/ModelRunner.h"

namespace mlir::qc {

/// Every error is an L2 distance relative to the float values, and is infinite in place of NaN.
struct Comparison {
  struct Output {
    std::string name;
    double error;
  };

  /// What one `qc.quantize` does to the values that reach it.
  struct Rounding {
    /// The histogram spans the integer range, and this many bins on each side. Its first and last
    /// bins also take all that lies beyond them.
    static constexpr int64_t kMarginBins = 16, kRangeBins = 64;

    std::string name;
    double error = 0, clippedShare = 0;
    /// The real values of the lowest and highest integer, and the scale; averages if they vary.
    double low = 0, high = 0, step = 0;
    /// The root mean square of the values, in steps.
    double typicalSteps = 0;
    std::array<int64_t, kRangeBins + 2 * kMarginBins> histogram = {};
    /// Set if the values hold a mask. Lists the inputs that it comes from, where that is known.
    std::optional<std::vector<std::string>> maskInputs = {};
  };

  struct Layer {
    std::string name;
    /// The layer's error when every layer before it gives the float model's values.
    double ownError;
    double errorSoFar;
    /// The largest share of values that one of the layer's `qc.quantize` ops clips.
    double clippedShare = 0;
    std::optional<Rounding> worstRounding = {};
    std::string advice = {};
  };

  /// The layers with the largest errors of their own, largest first.
  std::vector<const Layer *> getWorstLayers(size_t count) const;

  size_t samples = 0;
  /// The samples on which the two models took different branches or sizes. They count only for the
  /// errors of the outputs.
  size_t divergedSamples = 0;
  std::vector<Output> outputs;
  /// In the order in which they run. An output that is a concatenation is followed by those of its
  /// parts whose error is much larger than its own.
  std::vector<Layer> layers;
  /// Products with no counterpart in the float model. Their error counts for the next layer.
  std::vector<std::string> unmatched;
};

/// Both functions have been through buildPreparePipeline, and are left unchanged.
FailureOr<Comparison> compare(func::FuncOp quantized, func::FuncOp reference, ModelRunner &runner);

} // namespace mlir::qc

#endif
