// Measures how far the outputs of a recipe's model are from float, and which layers are to blame.

#ifndef QUANTC_LIB_QUANTIZER_EXAMINER_H
#define QUANTC_LIB_QUANTIZER_EXAMINER_H

#include "Recipe.h"

namespace mlir::qc::quantizer {

struct OutputErrors {
  LogicalResult add(const FailureOr<Tensors> &actual, const FailureOr<Tensors> &expected);
  void add(const OutputErrors &other);
  /// The distance of the worst output.
  double getWorst() const;

  std::vector<Distance> outputs;
};

struct Measurement {
  /// Of the held-out samples, or of the others if none is held out.
  OutputErrors heldOut;
  /// Of the held-out samples and some that calibrated.
  OutputErrors ordinary;
  /// Of each of those, and of each that was left out.
  std::map<size_t, OutputErrors> bySample;
};

/// What some layers do to the outputs when they alone are quantized.
struct Trial {
  /// Their positions in the recipe.
  SmallVector<size_t> layers;
  OutputErrors errors = {};
};

class Examiner {
public:
  Examiner(Recipe &recipe, const SampleSplit &samples, Workbench &workbench)
      : recipe(recipe), samples(samples), workbench(workbench) {}

  /// Measures the recipe as it is now, unless that was the last to be measured.
  LogicalResult measure();
  const Measurement &getMeasurement() const { return measurement; }
  /// Whether a small error moves the output only a little. A label is either right or far off, and
  /// one more detection shifts all that follow it in a list.
  bool isGradual(unsigned output) const;
  /// The gradual outputs, or all if there are none.
  SmallVector<unsigned> listTellingOutputs() const;
  /// Trials of `size` neighbours each, which cover the quantized layers.
  std::vector<Trial> listTrials(size_t size) const;
  /// Runs each sample once for each trial. Only layers that were quantized at the first call count.
  LogicalResult run(MutableArrayRef<Trial> trials, ArrayRef<size_t> chosen);

  Recipe &recipe;
  const SampleSplit &samples;
  Workbench &workbench;

private:
  FailureOr<Tensors> runFloat(ArrayRef<Tensor> inputs);
  LogicalResult compileSwitched();

  Measurement measurement;
  /// For each layer, whether it was quantized in that measurement.
  SmallVector<bool> measuredLayers;
  /// Runs the model with only these layers quantized.
  std::function<FailureOr<Tensors>(ArrayRef<Tensor> inputs, ArrayRef<size_t> layers)> runSwitched;
};

/// Puts the trials with the highest scores first, and equal ones in the order of their layers.
void sortTrials(MutableArrayRef<Trial> trials, function_ref<double(const Trial &)> getScore);

// Each of the following starts from a measurement of the recipe, and ends with one.

/// How many samples show which layers are to blame for an error that must go.
inline constexpr size_t kRankingSamples = 4;

/// Leaves as few layers in float, worst first, as it takes for `isNear` to accept a measurement.
LogicalResult keepWorstInFloat(Examiner &examiner, ArrayRef<size_t> rankingSamples,
                               function_ref<double(const Trial &)> getBlame,
                               function_ref<bool()> isNear, StringRef reason);

/// Leaves the most sensitive layers in float, until the held-out samples are within `maxError`.
LogicalResult limitError(Examiner &examiner, double maxError);

/// Leaves up to a tenth of the multiply-adds in float, where that removes much of the error.
LogicalResult widenWherePaying(Examiner &examiner);

/// The worst finding of a measurement.
struct Damage {
  bool isRuin() const { return severity > 1; }

  /// The distance from float, as a multiple of what is allowed.
  double severity = 0;
  double distance = 0;
  unsigned output = 0;
  /// Set if it is the distance of one sample.
  std::optional<size_t> sample = {};
};
Damage assessDamage(const Examiner &examiner, const QuantizerOptions &options);

/// If the model is ruined, leaves layers in float until it is good. Fails if that takes them all.
LogicalResult repairDamage(Examiner &examiner, const QuantizerOptions &options);

} // namespace mlir::qc::quantizer

#endif
