// What is to be quantized, and how. Layers.h creates this configuration, Calibrate chooses the
// activations' scales, Round adds the integer weights, and Tune puts layers back in float.

#ifndef QUANTC_LIB_QUANTIZER_QUANTCONFIG_H
#define QUANTC_LIB_QUANTIZER_QUANTCONFIG_H

#include "Calibrate/InputStatistics.h"
#include "Calibrate/Smoothing.h"
#include "Calibrate/Statistics.h"
#include "quantc/Interpreter/BlockWeights.h"
#include "quantc/Interpreter/HalfWeights.h"

#include <deque>

namespace mlir::qc::quantizer {

struct Layer;

/// A tensor that quantized products read.
struct Activation {
  enum class Role : uint8_t { DenseInput, ConvInput, LeftOperand, RightOperand };

  bool isMultipliedByWeights() const { return role == Role::DenseInput || role == Role::ConvInput; }
  /// Whether only wide convolutions along one axis read it, whose windows hardly overlap. Each
  /// window can then be a token with a scale of its own, at little cost.
  bool hasWindowsAsTokens() const;

  Value value;
  Role role;
  SmallVector<Layer *> consumers = {};
  /// The statistics of each channel over all samples. Empty without calibration.
  std::vector<Moments> channels = {};
  /// Like `channels`, but with the second lowest and second highest of the samples' extremes. The
  /// gap to the true extremes estimates how far unseen inputs will exceed those.
  std::vector<Moments> secondExtremes = {};
  /// For each sample, its highest value minus its lowest.
  std::vector<float> spans = {};
  Smoothing smoothing = {};
  /// The grid of the smoothed values. With `isPerToken`, each row is first scaled to fill it.
  Grid grid = {};
  bool isPerToken = false;
  /// For each channel, the mean error that rounding adds to the smoothed values. May be empty.
  std::vector<double> roundingBias = {};
};

/// A product, or a lookup in an embedding table.
struct Layer {
  bool isQuantized() const { return reasonForFloat.empty(); }
  bool isInt16() const { return !isQuantized() && mayUseInt16; }
  /// Whether it is a convolution in which each output channel reads one input channel.
  bool isDepthwise() const;
  /// The multiply-adds of one run.
  double countWork(const SymbolValues &sizes) const;

  Operation *op;
  /// One row for each output channel or token. Absent if two activations are multiplied. They may
  /// be halves, so read them with readRows or forEachWeight.
  std::optional<Tensor> weights = {};
  Activation *lhs = nullptr, *rhs = nullptr;
  /// If set, the layer keeps its float operands.
  std::string reasonForFloat = {};
  /// Whether it then multiplies them in int16.
  bool mayUseInt16 = false;
  /// Null without calibration. The dense layers that read one activation share theirs.
  std::shared_ptr<InputStatistics> statistics = {};
  /// The int8 weights, the scale of each of their rows, and the bias correction.
  ElementsAttr bytes = {}, scales = {}, correction = {};
  /// Replaces those three for weights in blocks. Layers with equal weights share one copy.
  std::shared_ptr<const BlockWeights> blocks = {};
};

struct QuantConfig {
  /// The multiply-adds of one run of a sample.
  double countWork() const;

  func::FuncOp function;
  std::deque<Layer> layers = {};
  std::deque<Activation> activations = {};
  /// The values of the model's symbols in the largest sample.
  SymbolValues sizes = {};
  /// Set if the samples are too few to show how large later inputs will be. Then every activation
  /// is scaled as the model runs, and no offset or bias follows the samples' means.
  bool hasTooFewSamples = false;
  /// Runs the float model. Empty until a stage has compiled that.
  ModelRunner::Program reference = {};
};

/// Calls `visit(weight, channel)` for each weight of a row, with the input channel that it
/// multiplies.
template <typename Visit>
void forEachWeight(const Layer &layer, int64_t row, Visit visit) {
  Tensor weights = readRows(*layer.weights, row, 1);
  auto conv = dyn_cast<ConvOp>(layer.op);
  int64_t rows = layer.weights->getShape().front(), channels = weights.getShape().back();
  int64_t firstChannel = conv ? row / (rows / conv.getGroups()) * channels : 0;
  for (int64_t start = 0; start < weights.size(); start += channels)
    for (int64_t channel = 0; channel < channels; ++channel)
      visit(weights.getFloat(start + channel), firstChannel + channel);
}

} // namespace mlir::qc::quantizer

#endif
