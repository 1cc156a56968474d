// Keeps the few layers wider that cause much of the error for little of the work.

#include "Examiner.h"
#include "LayerTime.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

static constexpr double kMaxFloatShare = 0.1;
/// A smaller error, relative to how much the outputs vary, is not worth any speed.
static constexpr double kNotableError = 0.03;
/// The layers must together cause this share of the squared error.
static constexpr double kLeastRemovedShare = 0.2;
/// A layer with less is left alone, however cheap.
static constexpr double kNegligibleShare = 0.005;
/// The most time that floats and scales for each token may add, as a share of the whole.
static constexpr double kMaxSlowdown = 0.14;
/// Ranking takes as many samples as fit this many multiply-adds.
static constexpr double kRankingWork = 6e11;
static constexpr size_t kMaxRankingSamples = 8;
/// Where not even one fits, this many groups of layers are tried, and then as many single layers.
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

/// Of the multiply-adds, at the samples' sizes or at those that `inspect` assumes.
static DenseMap<const Layer *, double> findShares(const Recipe &recipe, const SymbolValues &sizes) {
  double total = 0;
  for (const Layer &layer : recipe.layers)
    total += layer.countWork(sizes);
  DenseMap<const Layer *, double> shares;
  for (const Layer &layer : recipe.layers)
    shares[&layer] = layer.countWork(sizes) / std::max(total, 1.0);
  return shares;
}

namespace {

/// The share of multiply-adds that may still stay in float.
class Budget {
public:
  Budget(const Recipe &recipe, const SymbolValues &sizes) : shares(findShares(recipe, sizes)) {
    for (const Layer &layer : recipe.layers)
      if (!layer.isQuantized())
        spend(layer);
  }
  /// A table is never widened, since it costs size and not time.
  bool affords(const Layer &layer) const { return layer.lhs && shares.at(&layer) < left; }
  void spend(const Layer &layer) { left -= shares.at(&layer); }

private:
  DenseMap<const Layer *, double> shares;
  double left = kMaxFloatShare;
};

struct Ranking {
  /// Of one layer each.
  std::vector<Trial> trials;
  /// Of all layers, also those that were not tried alone.
  double squaredError = 0;
};

} // namespace

static FailureOr<Ranking> rankLayers(Examiner &examiner, ArrayRef<size_t> samples,
                                     function_ref<bool(const Layer &)> isAffordable) {
  std::vector<Trial> trials = examiner.listTrials(1);
  size_t count = countAffordable(kRankingWork,
                                 examiner.recipe.countWork() * static_cast<double>(trials.size()),
                                 trials.size() <= 2 * kGroups, kMaxRankingSamples);
  bool needsGroups = count == 0;
  if (needsGroups)
    trials = examiner.listTrials(llvm::divideCeil(trials.size(), kGroups));
  SmallVector<size_t> some = takeEvenly(samples, needsGroups ? 1 : count);
  if (failed(examiner.run(trials, some)))
    return failure();
  auto getSquaredError = [outputs = examiner.listTellingOutputs()](const Trial &trial) {
    return sumSquaredErrors(trial, outputs);
  };
  double total = llvm::sum_of(llvm::map_range(trials, getSquaredError));
  if (!needsGroups)
    return Ranking{trials, total};

  sortTrials(trials, getSquaredError);
  std::vector<Trial> suspects;
  for (const Trial &group : trials)
    for (size_t layer : group.layers)
      if (suspects.size() < kGroups && isAffordable(examiner.recipe.layers[layer]))
        suspects.push_back({{layer}});
  if (failed(examiner.run(suspects, some)))
    return failure();
  return Ranking{suspects, total};
}

LogicalResult quantizer::widenWherePaying(Examiner &examiner) {
  Recipe &recipe = examiner.recipe;
  Budget sampled(recipe, recipe.sizes), assumed(recipe, guessSizes(recipe.function));
  double time = 0, slowdown = 0;
  for (const Layer &layer : recipe.layers)
    time += estimateTime(layer, recipe.sizes).withOneScale;
  for (const Layer &layer : recipe.layers) {
    LayerTime estimate = estimateTime(layer, recipe.sizes);
    slowdown += layer.isQuantized() ? (estimate.asPlanned - estimate.withOneScale) / time : 0;
  }
  auto getSlowdown = [&](const Layer &layer) {
    LayerTime estimate = estimateTime(layer, recipe.sizes);
    return (estimate.inFloat - estimate.asPlanned) / time;
  };
  auto isAffordable = [&](const Layer &layer) {
    return layer.isQuantized() && sampled.affords(layer) && assumed.affords(layer) &&
           slowdown + getSlowdown(layer) <= kMaxSlowdown;
  };
  SmallVector<unsigned> outputs = examiner.listTellingOutputs();
  auto isNotable = [&](unsigned index) {
    return examiner.getMeasurement().heldOut.outputs[index].getCentered() > kNotableError;
  };
  if (llvm::none_of(outputs, isNotable) || llvm::none_of(recipe.layers, isAffordable))
    return success();
  FailureOr<Ranking> ranking = rankLayers(examiner, examiner.samples.calibration, isAffordable);
  if (failed(ranking) || ranking->squaredError == 0)
    return ranking;

  auto getLayer = [&](const Trial &trial) -> Layer & {
    return recipe.layers[trial.layers.front()];
  };
  auto getBlame = [&](const Trial &trial) {
    return sumSquaredErrors(trial, outputs) / ranking->squaredError;
  };
  auto getGain = [&](const Trial &trial) {
    return getBlame(trial) / std::max(getSlowdown(getLayer(trial)), 1e-9);
  };
  sortTrials(ranking->trials, getGain);
  SmallVector<Layer *> chosen;
  double removed = 0;
  for (const Trial &trial : ranking->trials) {
    Layer &layer = getLayer(trial);
    // Each must take away a larger share of the error that is left than it adds of time.
    if (getGain(trial) > 1 - removed && getBlame(trial) > kNegligibleShare && isAffordable(layer)) {
      chosen.push_back(&layer);
      removed += getBlame(trial);
      slowdown += getSlowdown(layer);
      sampled.spend(layer);
      assumed.spend(layer);
    }
  }
  if (removed < kLeastRemovedShare)
    return success();
  for (Layer *layer : chosen)
    layer->reasonForFloat = "much of the error for little of the work";
  return examiner.measure();
}
