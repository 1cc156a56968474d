// Measures how far the outputs of a recipe's model are from float, and which layers are to blame.

#ifndef QUANTC_LIB_QUANTIZER_EXAMINER_H
#define QUANTC_LIB_QUANTIZER_EXAMINER_H

#include "Recipe.h"

namespace mlir::qc::quantizer {

struct OutputErrors {
  LogicalResult add(const FailureOr<Tensors> &actual, const FailureOr<Tensors> &expected);
  /// The distance of the worst output.
  double getWorst() const;

  std::vector<Distance> outputs;
};

/// What some layers do to the outputs when they alone are quantized.
struct Trial {
  /// Their positions in the recipe.
  SmallVector<size_t> layers;
  OutputErrors errors = {};
};

class Examiner {
public:
  Examiner(Recipe &recipe, Workbench &workbench) : recipe(recipe), workbench(workbench) {}

  /// Of the recipe as it is now.
  FailureOr<OutputErrors> measure(ArrayRef<size_t> samples);
  /// Whether a small error moves the output only a little. A label is either right or far off, and
  /// one more detection shifts all that follow it in a list.
  bool isGradual(unsigned output) const;
  /// The gradual outputs, or all if there are none.
  SmallVector<unsigned> listTellingOutputs() const;
  /// Trials of `size` neighbours each, which cover the quantized layers.
  std::vector<Trial> listTrials(size_t size) const;
  /// Runs each sample once for each trial. Only layers that were quantized at the first call count.
  LogicalResult run(MutableArrayRef<Trial> trials, ArrayRef<size_t> samples);

  Recipe &recipe;

private:
  FailureOr<Tensors> runFloat(ArrayRef<Tensor> inputs);
  LogicalResult compileSwitched();

  Workbench &workbench;
  /// Runs the model with only these layers quantized.
  std::function<FailureOr<Tensors>(ArrayRef<Tensor> inputs, ArrayRef<size_t> layers)> runSwitched;
};

/// Puts the trials with the highest scores first, and equal ones in the order of their layers.
void sortTrials(MutableArrayRef<Trial> trials, function_ref<double(const Trial &)> getScore);

/// Leaves the most sensitive layers in float, until the held-out samples are within `maxError`.
/// `errors` are those of the recipe, before and after.
LogicalResult limitError(Examiner &examiner, double maxError, const SampleSplit &samples,
                         OutputErrors &errors);

/// Leaves up to a tenth of the multiply-adds in float, where that removes much of the error.
/// `errors` are those of the recipe, before and after.
LogicalResult widenWherePaying(Examiner &examiner, const SampleSplit &samples,
                               OutputErrors &errors);

/// Warns if `errors` are large, with the likely cause and what to try.
LogicalResult warnIfFar(Examiner &examiner, const QuantizerOptions &options,
                        const SampleSplit &samples, const OutputErrors &errors);

} // namespace mlir::qc::quantizer

#endif
