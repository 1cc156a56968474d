// Moves the outliers of an activation's channels into the weights that read it, as SmoothQuant
// does.

#include "Recipe.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

/// A migration costs an instruction and fits the samples more closely, so it must leave at most
/// this share of the squared error. So must each further step.
static constexpr double kWorthwhileShare = 0.85;
/// Full strength would leave no channel of a depthwise layer room for a louder picture.
static constexpr double kDepthwiseStrength = 0.75;
/// With fewer rows, a channel's largest value is mostly chance.
static constexpr double kRowsToTrust = 256;
/// Rounding with feedback leaves about this share of the weights' squared error.
static constexpr double kWeightErrorShare = 0.5;

/// Scales for each token cost time, so a fixed one must have this many times the squared error.
static constexpr double kPerTokenGain = 1.5;

std::pair<float, float> Migration::findRange(ArrayRef<Moments> channels) const {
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
/// since a channel that is quiet in the samples may not stay so.
static Migration makeMigration(ArrayRef<Moments> channels, double strength, bool centers) {
  auto getCenter = [&](const Moments &channel) { return centers ? channel.getMean() : 0; };
  auto sizes = llvm::map_to_vector(channels, [&](const Moments &channel) {
    return std::max(channel.high - getCenter(channel), getCenter(channel) - channel.low);
  });
  SmallVector<double> sorted = sizes;
  llvm::sort(sorted);
  double median = sorted[sorted.size() / 2];
  Migration migration;
  for (auto [channel, size] : llvm::zip(channels, sizes)) {
    double factor = median > 0 && size > median ? raise(median / size, strength) : 1;
    migration.factors.push_back(static_cast<float>(factor));
    migration.offsets.push_back(static_cast<float>(-getCenter(channel) * factor));
  }
  return migration;
}

/// For each channel, the squared error that clipping would add to a row of later inputs, in the
/// units of the channel. This is cross-validation: the migration and its range come from the
/// runners-up, and the most extreme values stand for what is to come.
static std::vector<double> estimateClipping(const Activation &activation, double strength,
                                            bool centers) {
  // A value that far out has neighbours that are clipped too.
  constexpr double kValuesPerPeak = 4;
  std::vector<double> errors(activation.channels.size());
  if (activation.spans.size() < 2 || activation.role != Activation::Role::DenseInput)
    return errors;
  Migration migration = makeMigration(activation.runnersUp, strength, centers);
  auto [low, high] = migration.findRange(activation.runnersUp);
  // An ordinary tail reaches a little further, and a range of least error gives that up anyway. The
  // more rows were seen, the less of such a tail is left to come.
  double overshoot = 1 + 8 / std::sqrt(std::max(activation.channels.front().count, kRowsToTrust));
  for (int64_t i : llvm::seq(llvm::size(errors))) {
    const Moments &channel = activation.channels[i];
    double excess = std::max({migration.apply(channel.high, i) - overshoot * high,
                              overshoot * low - migration.apply(channel.low, i), 0.0}) /
                    migration.factors[i];
    errors[i] = kValuesPerPeak * excess * excess / channel.count;
  }
  return errors;
}

namespace {

struct Candidate {
  double getError(bool mayClip) const { return rounding + (mayClip ? clipping : 0); }

  Migration migration;
  /// The squared errors of the readers' results.
  double rounding = 0, clipping = 0;
};

} // namespace

/// Takes the errors of rounding to be independent.
static Candidate tryMigration(const Activation &activation, double strength, bool centers) {
  Candidate candidate = {makeMigration(activation.channels, strength, centers)};
  double variance = 0;
  std::vector<float> growth;
  for (auto [channel, factor] : llvm::zip(activation.channels, candidate.migration.factors)) {
    variance += channel.getVariance() * factor * factor;
    growth.push_back(1 / factor);
  }
  variance /= static_cast<double>(growth.size());
  auto [low, high] = candidate.migration.findRange(activation.channels);
  std::vector<double> clipping = estimateClipping(activation, strength, centers);

  // A few rows show how the weights lie.
  constexpr int64_t kSampledRows = 128;
  constexpr double kErrorPerSquaredRange = 1.0 / (12 * Grid::kSteps * Grid::kSteps);
  double range = high - low;
  for (const Layer *reader : activation.readers) {
    int64_t rows = reader->weights->getShape().front();
    int64_t stride = llvm::divideCeilSigned(rows, kSampledRows);
    for (int64_t row = 0; row < rows; row += stride) {
      Moments weights;
      forEachWeight(*reader, row, [&](float weight, int64_t channel) {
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

/// The candidates come in the order of their strength.
static const Candidate &findBest(ArrayRef<Candidate> candidates, bool mayClip) {
  const Candidate *best = &candidates.front();
  for (const Candidate &candidate : candidates)
    if (candidate.getError(mayClip) < kWorthwhileShare * best->getError(mayClip))
      best = &candidate;
  return *best;
}

void quantizer::chooseMigration(Activation &activation, bool mayCenter) {
  // Each channel of a depthwise layer has its own weights and their scale, which thus lose nothing.
  if (llvm::all_of(activation.readers, std::mem_fn(&Layer::isDepthwise))) {
    activation.migration =
        makeMigration(activation.channels, kDepthwiseStrength, /*centers=*/false);
    return;
  }
  // A convolution's padding must stay zero, and a constant would be centered to nothing.
  bool isDense = activation.role == Activation::Role::DenseInput;
  bool canCenter = mayCenter && isDense &&
                   llvm::any_of(activation.channels,
                                [](const Moments &channel) { return channel.low < channel.high; });
  // Which channels of a feature map are loud depends on the picture, so the samples tell less.
  double strongest = isDense && activation.channels.front().count >= kRowsToTrust ? 1 : 0.5;
  std::vector<Candidate> candidates;
  for (double strength : {0.0, 0.25, 0.5, 0.75, 1.0})
    for (bool centers : {false, true})
      if (strength <= strongest && (canCenter || !centers))
        candidates.push_back(tryMigration(activation, strength, centers));
  candidates.front().migration = {};

  // A scale for each token never clips.
  const Candidate &fixed = findBest(candidates, /*mayClip=*/true),
                  &perToken = findBest(candidates, false);
  activation.isPerToken = fixed.getError(true) > kPerTokenGain * perToken.getError(false);
  activation.migration = (activation.isPerToken ? perToken : fixed).migration;
}

Tensor quantizer::getMigratedWeights(const Layer &layer) {
  if (!layer.lhs || layer.lhs->migration.isIdentity())
    return *layer.weights;
  ArrayRef<float> factors = layer.lhs->migration.factors;
  Tensor migrated(layer.weights->getElementType(), layer.weights->getShape());
  int64_t next = 0;
  for (int64_t row : llvm::seq(migrated.getShape().front()))
    forEachWeight(layer, row, [&](float weight, int64_t channel) {
      migrated.setFloat(next++, weight / factors[channel]);
    });
  return migrated;
}
