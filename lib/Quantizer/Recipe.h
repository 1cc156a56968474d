// What is to be quantized, and how. The stages of the quantizer fill it in, in this file's order.

#ifndef QUANTC_LIB_QUANTIZER_RECIPE_H
#define QUANTC_LIB_QUANTIZER_RECIPE_H

#include "Experiment.h"
#include "Statistics.h"

#include <deque>

namespace mlir::qc::quantizer {

struct Layer;

/// A map of each channel that evens out their ranges, and that the weights undo.
struct Migration {
  bool isIdentity() const { return factors.empty(); }
  float apply(float x, int64_t channel) const {
    return isIdentity() ? x : x * factors[channel] + offsets[channel];
  }

  std::vector<float> factors, offsets;
};

/// A tensor that products read as bytes.
struct Activation {
  enum class Role : uint8_t { DenseInput, ConvInput, LeftOperand, RightOperand };

  bool meetsWeights() const { return role == Role::DenseInput || role == Role::ConvInput; }

  Value value;
  Role role;
  SmallVector<Layer *> readers = {};
  /// Empty without calibration.
  std::vector<Moments> channels = {};
  Migration migration = {};
  /// Of the migrated values. Per token, each row is first scaled to fill the grid.
  Grid grid = {};
  bool isPerToken = false;
  /// For each channel, what rounding adds to the migrated values on average. May be empty.
  std::vector<Moments> drift = {};
};

/// A product, or a lookup in an embedding table.
struct Layer {
  bool isInt8() const { return reasonForFloat.empty(); }

  Operation *op;
  /// One row for each output channel or token. Absent if two activations are multiplied.
  std::optional<Tensor> weights = {};
  Activation *lhs = nullptr, *rhs = nullptr;
  std::string reasonForFloat = {};
  /// The weights as integers, the scale of each row, and what restores the mean of each result.
  ElementsAttr bytes = {}, scales = {}, correction = {};
};

struct Recipe {
  func::FuncOp function;
  std::deque<Layer> layers = {};
  std::deque<Activation> activations = {};
};

/// Finds the layers, and gives an activation to each operand of those that may run in int8.
LogicalResult findLayers(Recipe &recipe, const QuantizerOptions &options);

/// Chooses each activation's migration and grid.
LogicalResult calibrate(Recipe &recipe, const RangeRule &rule, ArrayRef<size_t> samples,
                        Workbench &workbench);

/// The migration with the least estimated error in the results of the activation's readers.
Migration chooseMigration(const Activation &activation);

void quantizeWeights(Layer &layer);

/// The model, with every int8 layer quantized.
OwningOpRef<ModuleOp> buildModel(const Recipe &recipe);
/// The same, with a last input that has a boolean for each layer: whether to quantize it.
OwningOpRef<ModuleOp> buildSwitchedModel(const Recipe &recipe);

/// Leaves the most sensitive layers in float, until the held-out samples are within `maxError`.
/// Returns their error.
FailureOr<double> limitError(Recipe &recipe, double maxError, ArrayRef<size_t> samples,
                             ArrayRef<size_t> heldOut, Workbench &workbench);

/// Calls `visit(weight, input channel that it meets)` along one row of a layer's weights.
template <typename Visit>
void forEachWeight(const Layer &layer, int64_t row, Visit visit) {
  const Tensor &weights = *layer.weights;
  auto conv = dyn_cast<ConvOp>(layer.op);
  int64_t rows = weights.getShape().front(), channels = weights.getShape().back();
  int64_t depth = weights.size() / rows;
  int64_t firstChannel = conv ? row / (rows / conv.getGroups()) * channels : 0;
  for (int64_t start = row * depth; start < (row + 1) * depth; start += channels)
    for (int64_t channel = 0; channel < channels; ++channel)
      visit(weights.getFloat(start + channel), firstChannel + channel);
}

} // namespace mlir::qc::quantizer

#endif
