// Passes over the samples: for each channel's range, for the migrated values, and for their
// rounding.

#include "Origins.h"
#include "Recipe.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;
using Role = Activation::Role;

/// Scales per token cost two more passes over a tensor. They are used where one scale leaves more
/// than this relative error, and they leave less than this share of it.
static constexpr double kResistantError = 0.025, kPerTokenShare = 0.7;

static void addToChannels(Activation &activation, const Tensor &values) {
  int64_t count = activation.meetsWeights() ? values.getShape().back() : 1;
  activation.channels.resize(count);
  for (int64_t start = 0; start < values.size(); start += count)
    for (int64_t channel = 0; channel < count; ++channel)
      activation.channels[channel].add(values.getFloat(start + channel));
}

/// Values that cluster within a step, as after GELU, are all rounded the same way.
static void addToDrift(Activation &activation, const Tensor &values) {
  const Grid &grid = activation.grid;
  auto low = static_cast<float>(grid.getLow()), high = static_cast<float>(grid.getHigh());
  int64_t count = values.getShape().back();
  activation.drift.resize(count);
  std::vector<float> row(count);
  for (int64_t start = 0; start < values.size(); start += count) {
    float fill = activation.isPerToken ? 0 : 1;
    for (int64_t channel = 0; channel < count; ++channel) {
      float x = row[channel] =
          activation.migration.apply(values.getFloat(start + channel), channel);
      if (activation.isPerToken && (x > 0 || low < 0))
        fill = std::max(fill, x / (x > 0 ? high : low));
    }
    float step = grid.scale * fill;
    for (auto [x, drift] : llvm::zip(row, activation.drift))
      drift.add(step > 0 ? std::rint(std::clamp(x, low * fill, high * fill) / step) * step - x : 0);
  }
}

static StringRef findObstacle(const Activation &activation) {
  for (const Moments &channel : activation.channels) {
    if (channel.count == 0)
      return "an operand is empty in every sample";
    if (!std::isfinite(channel.sum) || std::max(-channel.low, channel.high) >= kMaskMagnitude)
      return "an operand holds a mask's fill value, infinity or NaN";
  }
  return "";
}

namespace {

/// The migrated values of one activation.
class Spread {
public:
  explicit Spread(Activation &activation) : activation(activation), histogram(makeHistogram()) {}

  void add(const Tensor &values) {
    int64_t width = values.getShape().back();
    for (int64_t start = 0; start < values.size(); start += width) {
      float low = 0, high = 0;
      for (int64_t channel = 0; channel < width; ++channel) {
        float x = activation.migration.apply(values.getFloat(start + channel), channel);
        histogram.add(x);
        low = std::min(low, x);
        high = std::max(high, x);
      }
      rows.add(low, high);
    }
  }

  void chooseGrid(const RangeRule &rule) {
    // A right operand with no zero point spares the product the sums of the left one's rows.
    bool isCentered = activation.role == Role::RightOperand;
    Fit fixed = histogram.fit(RangeRule(), isCentered);
    // The fewer rows were seen, the further later ones will stray.
    fixed.grid.scale *= static_cast<float>(1 + 2 / std::sqrt(rows.getCount()));
    if (rule.kind != RangeRule::Kind::LeastError)
      fixed.grid = histogram.fit(rule, isCentered).grid;
    Fit perToken = rows.fit();
    bool hasOwnRows = activation.role == Role::DenseInput || activation.role == Role::LeftOperand;
    activation.isPerToken = hasOwnRows &&
                            std::sqrt(fixed.error / getVariance()) > kResistantError &&
                            std::sqrt(perToken.error / fixed.error) < kPerTokenShare;
    activation.grid = activation.isPerToken ? perToken.grid : fixed.grid;
  }

private:
  Histogram makeHistogram() const {
    float low = 0, high = 0;
    for (int64_t channel : llvm::seq(llvm::size(activation.channels))) {
      low = std::min(low, activation.migration.apply(activation.channels[channel].low, channel));
      high = std::max(high, activation.migration.apply(activation.channels[channel].high, channel));
    }
    return {low, high};
  }

  double getVariance() const {
    const Migration &migration = activation.migration;
    double total = 0;
    for (auto [index, channel] : llvm::enumerate(activation.channels))
      total += channel.getVariance() *
               (migration.isIdentity() ? 1 : std::pow(migration.factors[index], 2));
    return total / static_cast<double>(activation.channels.size());
  }

  Activation &activation;
  Histogram histogram;
  RowRanges rows;
};

} // namespace

LogicalResult quantizer::calibrate(Recipe &recipe, const RangeRule &rule, ArrayRef<size_t> samples,
                                   Workbench &workbench) {
  if (recipe.activations.empty())
    return success();
  FailureOr<Workbench::Program> program = probe(
      recipe.function,
      llvm::map_to_vector(recipe.activations, [](const Activation &each) { return each.value; }),
      workbench);
  auto observe = [&](StringRef activity, function_ref<void(size_t, const Tensor &)> add) {
    return workbench.forEachSample(activity, samples, [&](ArrayRef<Tensor> inputs) {
      FailureOr<Tensors> values = (*program)(inputs);
      for (size_t i = 0; succeeded(values) && i < values->size(); ++i)
        add(i, (*values)[i]);
      return LogicalResult(values);
    });
  };
  if (failed(program) || failed(observe("measuring channels", [&](size_t i, const Tensor &values) {
        addToChannels(recipe.activations[i], values);
      })))
    return failure();

  std::vector<std::optional<Spread>> spreads(recipe.activations.size());
  for (auto [activation, spread] : llvm::zip(recipe.activations, spreads)) {
    if (StringRef obstacle = findObstacle(activation); !obstacle.empty()) {
      for (Layer *reader : activation.readers)
        reader->reasonForFloat = obstacle;
      continue;
    }
    if (activation.meetsWeights())
      activation.migration = chooseMigration(activation);
    spread.emplace(activation);
  }
  if (failed(observe("choosing ranges", [&](size_t i, const Tensor &values) {
        if (spreads[i])
          spreads[i]->add(values);
      })))
    return failure();
  for (std::optional<Spread> &spread : spreads)
    if (spread)
      spread->chooseGrid(rule);

  // A mean settles sooner than a range does.
  constexpr size_t kDriftSamples = 32;
  SmallVector<size_t> some;
  for (size_t i = 0; i < samples.size(); i += llvm::divideCeil(samples.size(), kDriftSamples))
    some.push_back(samples[i]);
  samples = some;
  return observe("correcting biases", [&](size_t i, const Tensor &values) {
    if (spreads[i] && recipe.activations[i].meetsWeights())
      addToDrift(recipe.activations[i], values);
  });
}
