// Quantizes a float model to 8 or 4 bits. docs/quantization.md gives the method.

#ifndef QUANTC_QUANTIZER_QUANTIZER_H
#define QUANTC_QUANTIZER_QUANTIZER_H

#include "quantc/Quantizer/ModelRunner.h"

namespace mlir::qc {

/// How the range of an activation follows from its histogram.
struct RangeRule {
  enum class Kind : uint8_t { LeastError, MinMax, Percentile };

  Kind kind = Kind::LeastError;
  double percentile = 99.99;
};

struct QuantizerOptions {
  RangeRule ranges;
  /// Scales every activation as the model runs, and needs no samples.
  bool isDynamic = false;
  /// Globs for the names of nodes.
  std::vector<std::string> keepFloat;
  /// The most that an output may differ from float on held-out samples, as a relative distance.
  std::optional<double> maxError;
  /// Unless zero, the weights of dense layers and tables are stored in blocks of 4 or 8 bits. Their
  /// inputs are scaled as the model runs, so samples are optional.
  int64_t blockBits = 0;
};

struct QuantizedModel {
  struct FloatLayer {
    std::string name, reason;
    /// Whether it rounds its float operands to 16 bits.
    bool isInt16;
  };
  struct Output {
    std::string name;
    /// The L2 distance from float, relative to the float values.
    double distance;
  };

  OwningOpRef<ModuleOp> module;
  size_t quantizedLayers = 0, perTokenLayers = 0;
  std::vector<FloatLayer> floatLayers;
  /// The samples that calibration skipped because they are mild outliers. They get no warning.
  std::vector<std::string> unusualSamples;
  /// The errors on the held-out samples, or on all if none is held out. Empty without samples.
  std::vector<Output> outputs;
  size_t heldOutSamples = 0;
  /// The model as it was before `maxError` put layers back in float. Null without that option.
  OwningOpRef<ModuleOp> withoutErrorLimit;
};

/// Refuses a model that is already quantized.
LogicalResult verifyFloatModel(func::FuncOp function);

/// `function` has been through buildPreparePipeline and verifyFloatModel, and is left unchanged.
/// Fails rather than return a model that is far from float on the samples.
FailureOr<QuantizedModel> quantize(func::FuncOp function, const QuantizerOptions &options,
                                   ModelRunner &runner);

} // namespace mlir::qc

#endif
