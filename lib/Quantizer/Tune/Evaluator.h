// Measures the error of the quantized model's outputs, and how much of it each layer causes.

#ifndef QUANTC_LIB_QUANTIZER_TUNE_EVALUATOR_H
#define QUANTC_LIB_QUANTIZER_TUNE_EVALUATOR_H

#include "QuantConfig.h"
#include "Support/Distance.h"
#include "Support/Subsampling.h"

namespace mlir::qc::quantizer {

struct OutputErrors {
  LogicalResult add(const FailureOr<Tensors> &actual, const FailureOr<Tensors> &expected);
  void add(const OutputErrors &other);
  /// The distance of the worst output.
  double getWorst() const;

  std::vector<Distance> outputs;
};

struct Measurement {
  /// The errors on the held-out samples, or on the others if none is held out.
  OutputErrors heldOut;
  /// The errors on the held-out samples together with some calibration samples.
  OutputErrors ordinary;
  /// The errors on each of those, and on each outlier.
  std::map<size_t, OutputErrors> bySample;
};

/// What some layers do to the outputs when they alone are quantized.
struct Trial {
  /// Indices into QuantConfig::layers.
  SmallVector<size_t> layers;
  OutputErrors errors = {};
};

class Evaluator {
public:
  Evaluator(QuantConfig &config, const SampleSplit &samples, ModelRunner &runner)
      : config(config), samples(samples), runner(runner) {}

  /// Measures the model as it is configured. Does nothing if the same layers were measured last.
  LogicalResult measure();
  const Measurement &getMeasurement() const { return measurement; }
  /// Whether a small error moves the output only a little. That is not so for a label, which is
  /// right or wrong, or for a list of detections, where one more shifts all that follow it.
  bool isContinuous(unsigned output) const;
  /// The continuous outputs, or all if there are none.
  SmallVector<unsigned> listOutputsToCheck() const;
  /// Divides the quantized layers into trials of `size` consecutive ones.
  std::vector<Trial> listTrials(size_t size) const;
  /// Runs each sample once for each trial. Only layers that were quantized at the first call count.
  LogicalResult run(MutableArrayRef<Trial> trials, ArrayRef<size_t> chosen);

  QuantConfig &config;
  const SampleSplit &samples;
  ModelRunner &runner;

private:
  FailureOr<Tensors> runFloat(ArrayRef<Tensor> inputs);
  LogicalResult compileSwitchable();

  Measurement measurement;
  /// For each layer, whether it was in int8 in `measurement`, and whether in int16.
  SmallVector<bool> measuredLayers;
  /// Runs the model with only these layers quantized.
  std::function<FailureOr<Tensors>(ArrayRef<Tensor> inputs, ArrayRef<size_t> layers)> runSwitchable;
};

/// Puts the trials with the highest scores first, and equal ones in the order of their layers.
void sortTrials(MutableArrayRef<Trial> trials, function_ref<double(const Trial &)> getScore);

} // namespace mlir::qc::quantizer

#endif
