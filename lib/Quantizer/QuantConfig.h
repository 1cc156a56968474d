// What is to be quantized, and how. The stages of the quantizer fill it in, in this file's order.

#ifndef QUANTC_LIB_QUANTIZER_RECIPE_H
#define QUANTC_LIB_QUANTIZER_RECIPE_H

#include "Experiment.h"
#include "InputStatistics.h"
#include "Statistics.h"
#include "quantc/Interpreter/BlockWeights.h"

#include <deque>

namespace mlir::qc::quantizer {

struct Layer;

/// A tensor that quantized products read.
struct Activation {
  enum class Role : uint8_t { DenseInput, ConvInput, LeftOperand, RightOperand };

  bool meetsWeights() const { return role == Role::DenseInput || role == Role::ConvInput; }
  /// Whether only wide convolutions along one axis read it, whose windows hardly overlap. Each
  /// window can then be a token with a scale of its own, at little cost.
  bool hasWindowsAsTokens() const;

  Value value;
  Role role;
  SmallVector<Layer *> readers = {};
  /// Empty without calibration.
  std::vector<Moments> channels = {};
  /// The same, but each end of a range is the second most extreme among the samples. How far the
  /// true ends lie beyond these shows how far later inputs will lie beyond the true ones.
  std::vector<Moments> runnersUp = {};
  /// For each sample, from its lowest value to its highest.
  std::vector<float> spans = {};
  Migration migration = {};
  /// Of the migrated values. Per token, each row is first scaled to fill the grid.
  Grid grid = {};
  bool isPerToken = false;
  /// For each channel, what rounding adds to the migrated values on average. May be empty.
  std::vector<double> drift = {};
};

/// A product, or a lookup in an embedding table.
struct Layer {
  bool isQuantized() const { return reasonForFloat.empty(); }
  /// Whether each result reads one channel.
  bool isDepthwise() const;
  /// The multiply-adds of one run.
  double countWork(const SymbolValues &sizes) const;

  Operation *op;
  /// One row for each output channel or token. Absent if two activations are multiplied.
  std::optional<Tensor> weights = {};
  Activation *lhs = nullptr, *rhs = nullptr;
  std::string reasonForFloat = {};
  /// Null without calibration. The dense layers that read one activation share theirs.
  std::shared_ptr<InputStatistics> statistics = {};
  /// The weights as integers, the scale of each row, and what restores the mean of each result.
  ElementsAttr bytes = {}, scales = {}, correction = {};
  /// In place of those, for weights in 4 bits. Layers with equal weights share them.
  std::shared_ptr<const BlockWeights> blocks = {};
};

struct Recipe {
  /// The multiply-adds of one run of a sample.
  double countWork() const;

  func::FuncOp function;
  std::deque<Layer> layers = {};
  std::deque<Activation> activations = {};
  /// The open sizes of a sample.
  SymbolValues sizes = {};
  /// Set if the samples are too few to show how large later inputs will be. Then every activation
  /// is scaled as the model runs, and no offset or bias follows the samples' means.
  bool distrustsRanges = false;
  /// Runs the float model. Empty until a stage has compiled that.
  Workbench::Program reference = {};
};

/// The numbers of samples.
struct SampleSplit {
  SmallVector<size_t> calibration, heldOut;
  /// They lie too far beyond the others to set a range, but the model must be right for them too.
  SmallVector<size_t> leftOut = {};
};

/// Finds the layers, and gives an activation to each operand of those that may be quantized.
LogicalResult findLayers(Recipe &recipe, const QuantizerOptions &options);

struct Variety {
  /// Whether there are enough to fix a range, and to check it.
  bool showsRanges() const;

  /// The samples that are constant, and the others without their copies.
  SmallVector<size_t> constant, different;
  /// Each row of a batch counts. Counting stops when there are enough.
  size_t differentInputs = 0;
};
FailureOr<Variety> measureVariety(Workbench &workbench);
/// Refuses samples that can calibrate nothing.
LogicalResult checkVariety(const Variety &variety, const QuantizerOptions &options, Location loc,
                           const Workbench &workbench);

struct Screening {
  SmallVector<size_t> kept;
  /// Those that lie beyond the others, but not so far as to be a mistake.
  SmallVector<size_t> unusual = {};
  /// Those that may be a mistake, but are finite.
  SmallVector<size_t> wild = {};
  /// Whether some inputs are so much smaller than others that their errors would go unnoticed.
  bool mixesMagnitudes = false;
};
/// Sets apart the samples that are wild, with a warning, and those that are unusual.
FailureOr<Screening> screenSamples(const Recipe &recipe, ArrayRef<size_t> samples,
                                   Workbench &workbench);

/// Chooses each activation's migration and grid, and gathers each layer's statistics. Min-max
/// ranges also span `spannedToo`.
LogicalResult calibrate(Recipe &recipe, const RangeRule &rule, ArrayRef<size_t> samples,
                        ArrayRef<size_t> spannedToo, Workbench &workbench);

/// Gathers each layer's statistics, which is all that weights in 4 bits need.
LogicalResult gatherStatistics(Recipe &recipe, ArrayRef<size_t> samples, Workbench &workbench);

/// Has each activation that no sample reached scaled as the model runs, where its readers allow it.
/// `areMeasured` says that samples will still check those layers.
void scaleUnseenPerToken(Recipe &recipe, bool areMeasured);

/// Sets the migration with the least estimated error in the results of the activation's readers,
/// and `isPerToken` if later inputs would leave any fixed range after it.
void chooseMigration(Activation &activation, bool mayCenter);

/// Sets a migration without any sample, if the weights read the channels very unevenly.
void balanceByWeights(const Recipe &recipe, Activation &activation);

/// The weights that undo the migration of the layer's input.
Tensor getMigratedWeights(const Layer &layer);

/// Rounds the weights of each quantized layer to bytes, and frees its statistics.
LogicalResult roundToBytes(Recipe &recipe, Workbench &workbench);

/// The same, to blocks of 4 bits.
LogicalResult roundToBlocks(Recipe &recipe, Workbench &workbench);

/// The model, with every layer quantized that has no reason for float.
OwningOpRef<ModuleOp> buildModel(const Recipe &recipe);
/// The same, with a further boolean input for each layer: whether to quantize it.
OwningOpRef<ModuleOp> buildSwitchedModel(const Recipe &recipe);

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
