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

/// Of the readers' results, up to a constant factor, if rounding errors are independent.
static double estimateSquaredError(const Activation &activation, const Migration &migration) {
  float low = 0, high = 0;
  double variance = 0;
  std::vector<float> growth;
  for (auto [channel, factor, offset] :
       llvm::zip(activation.channels, migration.factors, migration.offsets)) {
    low = std::min(low, channel.low * factor + offset);
    high = std::max(high, channel.high * factor + offset);
    variance += channel.getVariance() * factor * factor;
    growth.push_back(1 / factor);
  }
  variance /= static_cast<double>(growth.size());

  // A few rows show how the weights lie.
  constexpr int64_t kSampledRows = 128;
  double range = high - low, total = 0;
  for (const Layer *reader : activation.readers) {
    int64_t rows = reader->weights->getShape().front();
    int64_t stride = llvm::divideCeilSigned(rows, kSampledRows);
    for (int64_t row = 0; row < rows; row += stride) {
      Moments weights;
      forEachWeight(*reader, row,
                    [&](float weight, int64_t channel) { weights.add(weight * growth[channel]); });
      double span = 2 * std::max(-weights.low, weights.high);
      total += static_cast<double>(stride) *
               (range * range * weights.squares +
                kWeightErrorShare * span * span * variance * weights.count);
    }
  }
  return total;
}

Migration quantizer::chooseMigration(const Activation &activation) {
  // Each channel of a depthwise layer has its own weights and their scale, which thus lose nothing.
  if (llvm::all_of(activation.readers, std::mem_fn(&Layer::isDepthwise)))
    return makeMigration(activation.channels, kDepthwiseStrength, /*centers=*/false);
  Migration best;
  double least = estimateSquaredError(activation, makeMigration(activation.channels, 0, false));
  // A convolution's padding must stay zero, and a constant would be centered to nothing.
  bool canCenter = activation.role == Activation::Role::DenseInput &&
                   llvm::any_of(activation.channels,
                                [](const Moments &channel) { return channel.low < channel.high; });
  // Which channels of a feature map are loud depends on the picture, so the samples tell less.
  double strongest = activation.role == Activation::Role::ConvInput ||
                             activation.channels.front().count < kRowsToTrust
                         ? 0.5
                         : 1;
  for (double strength : {0.0, 0.25, 0.5, 0.75, 1.0}) {
    for (bool centers : {false, true}) {
      if (strength > strongest || (centers && !canCenter))
        continue;
      Migration candidate = makeMigration(activation.channels, strength, centers);
      double error = estimateSquaredError(activation, candidate);
      if (error < kWorthwhileShare * least) {
        best = std::move(candidate);
        least = error;
      }
    }
  }
  return best;
}
