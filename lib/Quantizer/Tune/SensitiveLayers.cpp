#include "Tune/SensitiveLayers.h"

#include "Tune/LayerTime.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

static constexpr double kMaxFloatShare = 0.1;
/// A smaller error, relative to how much the outputs vary, is not worth any speed.
static constexpr double kNotableError = 0.03;
/// The chosen layers must together cause this share of the squared error, or none is chosen.
static constexpr double kLeastRemovedShare = 0.2;
/// A layer that causes a smaller share stays quantized, however cheap it is in float.
static constexpr double kNegligibleShare = 0.005;
/// The most time that floats and scales for each token may add, as a share of the whole.
static constexpr double kMaxSlowdown = 0.14;
/// Ranking takes as many samples as fit this many multiply-adds.
static constexpr double kRankingWork = 6e11;
static constexpr size_t kMaxRankingSamples = 8;
/// If not even one sample fits, this many groups of layers are tried, and then as many single
/// layers from the worst groups.
static constexpr size_t kGroups = 20;

/// The errors of different layers are unrelated, so their squares add up.
static double sumSquaredErrors(const Trial &trial, ArrayRef<unsigned> outputs) {
  constexpr double kAllLost = 1e6;
  double total = 0;
  for (unsigned index : outputs) {
    double distance = trial.errors.outputs[index].getCentered();
    total += std::fmin(distance * distance, kAllLost);
  }
  return total;
}

/// Returns each layer's share of the multiply-adds at the given sizes.
static DenseMap<const Layer *, double> findShares(const QuantConfig &config,
                                                  const SymbolValues &sizes) {
  double total = 0;
  for (const Layer &layer : config.layers)
    total += layer.countWork(sizes);
  DenseMap<const Layer *, double> shares;
  for (const Layer &layer : config.layers)
    shares[&layer] = layer.countWork(sizes) / std::max(total, 1.0);
  return shares;
}

namespace {

/// The share of multiply-adds that may still stay in float.
class Budget {
public:
  Budget(const QuantConfig &config, const SymbolValues &sizes) : shares(findShares(config, sizes)) {
    for (const Layer &layer : config.layers)
      if (!layer.isQuantized())
        spend(layer);
  }
  /// An embedding table never qualifies, since in float it costs size and not time.
  bool affords(const Layer &layer) const { return layer.lhs && shares.at(&layer) < left; }
  void spend(const Layer &layer) { left -= shares.at(&layer); }

private:
  DenseMap<const Layer *, double> shares;
  double left = kMaxFloatShare;
};

struct Ranking {
  /// Each trial has one layer.
  std::vector<Trial> trials;
  /// The total of all layers, including those that were not tried alone.
  double squaredError = 0;
};

} // namespace

static FailureOr<Ranking> rankLayers(Evaluator &evaluator, ArrayRef<size_t> samples,
                                     function_ref<bool(const Layer &)> isAffordable) {
  std::vector<Trial> trials = evaluator.listTrials(1);
  size_t count = countRunsInBudget(
      kRankingWork, evaluator.config.countWork() * static_cast<double>(trials.size()),
      trials.size() <= 2 * kGroups, kMaxRankingSamples);
  bool needsGroups = count == 0;
  if (needsGroups)
    trials = evaluator.listTrials(llvm::divideCeil(trials.size(), kGroups));
  SmallVector<size_t> some = takeEvenly(samples, needsGroups ? 1 : count);
  if (failed(evaluator.run(trials, some)))
    return failure();
  auto getSquaredError = [outputs = evaluator.listOutputsToCheck()](const Trial &trial) {
    return sumSquaredErrors(trial, outputs);
  };
  double total = llvm::sum_of(llvm::map_range(trials, getSquaredError));
  if (!needsGroups)
    return Ranking{trials, total};

  sortTrials(trials, getSquaredError);
  std::vector<Trial> singleLayers;
  for (const Trial &group : trials)
    for (size_t layer : group.layers)
      if (singleLayers.size() < kGroups && isAffordable(evaluator.config.layers[layer]))
        singleLayers.push_back({{layer}});
  if (failed(evaluator.run(singleLayers, some)))
    return failure();
  return Ranking{singleLayers, total};
}

LogicalResult quantizer::keepSensitiveLayersInFloat(Evaluator &evaluator) {
  QuantConfig &config = evaluator.config;
  // The share must hold at the samples' sizes, and at those for which `inspect` reports it.
  Budget sampled(config, config.sizes), assumed(config, guessSizes(config.function));
  double time = 0, slowdown = 0;
  for (const Layer &layer : config.layers)
    time += estimateTime(layer, config.sizes).withOneScale;
  for (const Layer &layer : config.layers) {
    LayerTime estimate = estimateTime(layer, config.sizes);
    slowdown += layer.isQuantized() ? (estimate.asPlanned - estimate.withOneScale) / time : 0;
  }
  auto getSlowdown = [&](const Layer &layer) {
    LayerTime estimate = estimateTime(layer, config.sizes);
    return (estimate.wider - estimate.asPlanned) / time;
  };
  auto isAffordable = [&](const Layer &layer) {
    return layer.isQuantized() && sampled.affords(layer) && assumed.affords(layer) &&
           slowdown + getSlowdown(layer) <= kMaxSlowdown;
  };
  SmallVector<unsigned> outputs = evaluator.listOutputsToCheck();
  auto isNotable = [&](unsigned index) {
    return evaluator.getMeasurement().heldOut.outputs[index].getCentered() > kNotableError;
  };
  if (llvm::none_of(outputs, isNotable) || llvm::none_of(config.layers, isAffordable))
    return success();
  FailureOr<Ranking> ranking = rankLayers(evaluator, evaluator.samples.calibration, isAffordable);
  if (failed(ranking) || ranking->squaredError == 0)
    return ranking;

  auto getLayer = [&](const Trial &trial) -> Layer & {
    return config.layers[trial.layers.front()];
  };
  auto getSensitivity = [&](const Trial &trial) {
    return sumSquaredErrors(trial, outputs) / ranking->squaredError;
  };
  auto getGain = [&](const Trial &trial) {
    return getSensitivity(trial) / std::max(getSlowdown(getLayer(trial)), 1e-9);
  };
  sortTrials(ranking->trials, getGain);
  SmallVector<Layer *> chosen;
  double removed = 0;
  for (const Trial &trial : ranking->trials) {
    Layer &layer = getLayer(trial);
    // Each must take away a larger share of the error that is left than it adds of time.
    if (getGain(trial) > 1 - removed && getSensitivity(trial) > kNegligibleShare &&
        isAffordable(layer)) {
      chosen.push_back(&layer);
      removed += getSensitivity(trial);
      slowdown += getSlowdown(layer);
      sampled.spend(layer);
      assumed.spend(layer);
    }
  }
  if (removed < kLeastRemovedShare)
    return success();
  for (Layer *layer : chosen)
    layer->reasonForFloat = "much of the error for little of the work";
  return evaluator.measure();
}
