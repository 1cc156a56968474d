#include "Calibrate/Smoothing.h"

#include "QuantConfig.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

/// Smoothing costs an instruction and may overfit the samples. So it must leave at most this share
/// of the squared error, and each higher strength must do the same again.
static constexpr double kWorthwhileShare = 0.85;
/// At full strength, no channel of a depthwise layer would have headroom for larger inputs.
static constexpr double kDepthwiseStrength = 0.75;
/// With fewer rows, a channel's largest value is mostly noise.
static constexpr double kRowsToTrust = 256;
/// Rounding with feedback leaves about this share of the weights' squared error.
static constexpr double kWeightErrorShare = 0.5;

/// Per-token scales cost time, so they are chosen only if a fixed scale has this many times their
/// squared error.
static constexpr double kPerTokenGain = 1.5;

std::pair<float, float> Smoothing::findRange(ArrayRef<Moments> channels) const {
  float low = 0, high = 0;
  for (int64_t channel : llvm::seq(llvm::size(channels))) {
    low = std::min(low, apply(channels[channel].low, channel));
    high = std::max(high, apply(channels[channel].high, channel));
  }
  return {low, high};
}

/// `base` to the power of a multiple of a quarter. Unlike `std::pow`, a square root has the same
/// bits on every processor.
static double raise(double base, double exponent) {
  double result = 1;
  for (int quarter = 0; quarter < 4 * exponent; ++quarter)
    result *= std::sqrt(std::sqrt(base));
  return result;
}

/// With strength 1, every channel above the median shrinks to the median's size. None is stretched,
/// since a channel that is small in the samples may not stay so.
static Smoothing makeSmoothing(ArrayRef<Moments> channels, double strength, bool centers) {
  auto getCenter = [&](const Moments &channel) { return centers ? channel.getMean() : 0; };
  auto sizes = llvm::map_to_vector(channels, [&](const Moments &channel) {
    return std::max(channel.high - getCenter(channel), getCenter(channel) - channel.low);
  });
  SmallVector<double> sorted = sizes;
  llvm::sort(sorted);
  double median = sorted[sorted.size() / 2];
  Smoothing smoothing;
  for (auto [channel, size] : llvm::zip(channels, sizes)) {
    double factor = median > 0 && size > median ? raise(median / size, strength) : 1;
    smoothing.factors.push_back(static_cast<float>(factor));
    smoothing.offsets.push_back(static_cast<float>(-getCenter(channel) * factor));
  }
  return smoothing;
}

/// Estimates, for each channel and in its units, the squared error that clipping would add to a row
/// of unseen inputs. This is cross-validation: the smoothing and its range come from the second
/// extremes, and the true extremes play the unseen inputs.
static std::vector<double> estimateClipping(const Activation &activation, double strength,
                                            bool centers) {
  // A value that far out has neighbours that are clipped too.
  constexpr double kValuesPerPeak = 4;
  std::vector<double> errors(activation.channels.size());
  if (activation.spans.size() < 2 || activation.role != Activation::Role::DenseInput)
    return errors;
  Smoothing smoothing = makeSmoothing(activation.secondExtremes, strength, centers);
  auto [low, high] = smoothing.findRange(activation.secondExtremes);
  // Ignore a small excess, which a range of least error would clip anyway. The more rows were seen,
  // the smaller the excess that an ordinary distribution can explain.
  double overshoot = 1 + 8 / std::sqrt(std::max(activation.channels.front().count, kRowsToTrust));
  for (int64_t i : llvm::seq(llvm::size(errors))) {
    const Moments &channel = activation.channels[i];
    double excess = std::max({smoothing.apply(channel.high, i) - overshoot * high,
                              overshoot * low - smoothing.apply(channel.low, i), 0.0}) /
                    smoothing.factors[i];
    errors[i] = kValuesPerPeak * excess * excess / channel.count;
  }
  return errors;
}

namespace {

struct Candidate {
  double getError(bool mayClip) const { return rounding + (mayClip ? clipping : 0); }

  Smoothing smoothing;
  /// The squared errors of the consumers' results.
  double rounding = 0, clipping = 0;
};

} // namespace

/// Estimates the errors that one smoothing leaves, assuming independent rounding errors.
static Candidate trySmoothing(const Activation &activation, double strength, bool centers) {
  Candidate candidate = {makeSmoothing(activation.channels, strength, centers)};
  double variance = 0;
  std::vector<float> growth;
  for (auto [channel, factor] : llvm::zip(activation.channels, candidate.smoothing.factors)) {
    variance += channel.getVariance() * factor * factor;
    growth.push_back(1 / factor);
  }
  variance /= static_cast<double>(growth.size());
  auto [low, high] = candidate.smoothing.findRange(activation.channels);
  std::vector<double> clipping = estimateClipping(activation, strength, centers);

  // A subset of the rows is enough to estimate the weights' distribution.
  constexpr int64_t kSampledRows = 128;
  constexpr double kErrorPerSquaredRange = 1.0 / (12 * Grid::kSteps * Grid::kSteps);
  double range = high - low;
  for (const Layer *consumer : activation.consumers) {
    int64_t rows = consumer->weights->getShape().front();
    int64_t stride = llvm::divideCeilSigned(rows, kSampledRows);
    for (int64_t row = 0; row < rows; row += stride) {
      Moments weights;
      forEachWeight(*consumer, row, [&](float weight, int64_t channel) {
        weights.add(weight * growth[channel]);
        candidate.clipping += static_cast<double>(stride) * weight * weight * clipping[channel];
      });
      double span = 2 * std::max(-weights.low, weights.high);
      candidate.rounding += static_cast<double>(stride) * kErrorPerSquaredRange *
                            (range * range * weights.squares +
                             kWeightErrorShare * span * span * variance * weights.count);
    }
  }
  return candidate;
}

/// The candidates are sorted by strength, and a stronger one must be clearly better.
static const Candidate &findBest(ArrayRef<Candidate> candidates, bool mayClip) {
  const Candidate *best = &candidates.front();
  for (const Candidate &candidate : candidates)
    if (candidate.getError(mayClip) < kWorthwhileShare * best->getError(mayClip))
      best = &candidate;
  return *best;
}

void quantizer::chooseSmoothing(Activation &activation, bool mayCenter) {
  // Each channel of a depthwise layer has its own weight scale, so smoothing costs no precision.
  if (llvm::all_of(activation.consumers, std::mem_fn(&Layer::isDepthwise))) {
    activation.smoothing =
        makeSmoothing(activation.channels, kDepthwiseStrength, /*centers=*/false);
    return;
  }
  // A convolution's padding must stay zero, and a constant would be centered to nothing.
  bool isDense = activation.role == Activation::Role::DenseInput;
  bool canCenter = mayCenter && isDense &&
                   llvm::any_of(activation.channels,
                                [](const Moments &channel) { return channel.low < channel.high; });
  // Which channels of a feature map are large depends on the image, so the samples are trusted
  // less.
  double strongest = isDense && activation.channels.front().count >= kRowsToTrust ? 1 : 0.5;
  std::vector<Candidate> candidates;
  for (double strength : {0.0, 0.25, 0.5, 0.75, 1.0})
    for (bool centers : {false, true})
      if (strength <= strongest && (canCenter || !centers))
        candidates.push_back(trySmoothing(activation, strength, centers));
  candidates.front().smoothing = {};

  // A scale for each token never clips.
  const Candidate &fixed = findBest(candidates, /*mayClip=*/true),
                  &perToken = findBest(candidates, false);
  activation.isPerToken = fixed.getError(true) > kPerTokenGain * perToken.getError(false);
  activation.smoothing = (activation.isPerToken ? perToken : fixed).smoothing;
}

Tensor quantizer::getSmoothedWeights(const Layer &layer, int64_t firstRow, int64_t rows) {
  Tensor given = readRows(*layer.weights, firstRow, rows);
  if (!layer.lhs || layer.lhs->smoothing.isIdentity())
    return given;
  ArrayRef<float> factors = layer.lhs->smoothing.factors;
  Tensor smoothed(given.getElementType(), given.getShape());
  int64_t next = 0;
  for (int64_t row : llvm::seq(firstRow, firstRow + rows))
    forEachWeight(layer, row, [&](float weight, int64_t channel) {
      smoothed.setFloat(next++, weight / factors[channel]);
    });
  return smoothed;
}
