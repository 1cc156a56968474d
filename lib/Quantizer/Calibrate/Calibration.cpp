// Passes over the samples: for each channel's range, for the migrated values, and for their
// rounding.

#include "Codes.h"
#include "Origins.h"
#include "Recipe.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/Support/ThreadPool.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;
using Role = Activation::Role;

/// Scales per token cost two more passes over a tensor. They are used where one scale leaves more
/// than this relative error, and they leave less than this share of it.
static constexpr double kResistantError = 0.025, kPerTokenShare = 0.7;

/// The clipped values of a feature map lie together, so pooling does not average their errors away
/// as it does those of rounding.
static constexpr double kConvClipWeight = 16, kMaxConvHeadroom = 1.5;
/// Fewer rows than this do not show a range. Measuring one as the model runs costs little there.
static constexpr double kFewRows = 256;
/// The same holds for the last feature maps of a network, whose channels each stand for a kind of
/// picture that the samples may lack.
static constexpr int64_t kSmallMap = 64;

/// Every sample counts for the channels' ranges. Histograms and means settle sooner, so they take
/// as many samples as fit these numbers of multiply-adds.
static constexpr double kHistogramWork = 4e11, kDriftWork = 1e11;
static constexpr size_t kMinHistogramSamples = 32, kMinDriftSamples = 8, kMaxDriftSamples = 32;
static constexpr InputStatistics::Effort kEffortForBlocks = {/*maxWidth=*/2048, /*maxRows=*/32768};
static constexpr InputStatistics::Effort kEffortForBytes = {/*maxWidth=*/1024, /*maxRows=*/4096};

static void addToChannels(Activation &activation, const Tensor &values) {
  int64_t count = activation.meetsWeights() ? values.getShape().back() : 1;
  activation.channels.resize(count);
  Moments all;
  activation.runnersUp.resize(count);
  for (auto [total, second, more] :
       llvm::zip(activation.channels, activation.runnersUp, measureChannels(values, count))) {
    second.add({std::max(total.low, more.low), std::min(total.high, more.high), more.count,
                more.sum, more.squares});
    total.add(more);
    all.add(more);
  }
  activation.spans.push_back(all.high - all.low);
}

/// Calls `visit` with the migrated values of each row.
static void forEachRow(const Tensor &values, const Migration &migration,
                       function_ref<void(ArrayRef<float>)> visit) {
  int64_t width = values.getShape().back();
  std::vector<float> row(width);
  for (int64_t start = 0; start < values.size(); start += width) {
    std::memcpy(row.data(), &values.getBytes()[start * sizeof(float)], width * sizeof(float));
    for (size_t channel = 0; channel < migration.factors.size(); ++channel)
      row[channel] = row[channel] * migration.factors[channel] + migration.offsets[channel];
    visit(row);
  }
}

/// Values that cluster within a step, as after GELU, are all rounded the same way. Returns the
/// number of rows.
static int64_t addToDrift(Activation &activation, const Tensor &values) {
  const Grid &grid = activation.grid;
  auto low = static_cast<float>(grid.getLow()), high = static_cast<float>(grid.getHigh());
  auto lowest = static_cast<float>(-grid.zeroPoint), highest = lowest + Grid::kSteps;
  activation.drift.resize(values.getShape().back());
  forEachRow(values, activation.migration, [&](ArrayRef<float> row) {
    float fill = 1;
    if (activation.isPerToken) {
      auto [least, most] = std::minmax_element(row.begin(), row.end());
      fill = std::max(*most / high, low < 0 ? *least / low : 0);
    }
    float step = grid.scale * fill;
    for (size_t i = 0; step > 0 && i < row.size(); ++i)
      activation.drift[i] += roundWithin(row[i] / step, lowest, highest) * step - row[i];
  });
  return values.size() / values.getShape().back();
}

static StringRef findObstacle(const Activation &activation) {
  for (const Moments &channel : activation.channels) {
    if (!std::isfinite(channel.sum) || std::max(-channel.low, channel.high) >= kMaskMagnitude)
      return "an operand holds a mask's fill value, infinity or NaN";
  }
  return "";
}

/// Whether the samples are nearly one and the same to the activation, or only one reaches it.
static bool showsNoRange(const Activation &activation, size_t sampleCount) {
  constexpr double kLeastVariedShare = 1e-4;
  double variance = 0, squares = 0;
  for (const Moments &channel : activation.channels) {
    variance += channel.getVariance();
    squares += channel.squares / channel.count;
  }
  return variance <= kLeastVariedShare * squares ||
         (activation.spans.size() == 1 && sampleCount > 1);
}

static bool isSeenTooLittle(const Activation &activation) {
  if (!activation.meetsWeights())
    return false;
  Dims dims = getDims(activation.value);
  bool isSmallMap =
      activation.role == Role::ConvInput &&
      product(ArrayRef(dims).drop_front().drop_back()).getConstant().value_or(INT64_MAX) <=
          kSmallMap;
  return activation.channels.front().count < (isSmallMap ? double{kSmallMap} : 1) * kFewRows;
}

/// The positions of a picture are alike, so their number says little of later pictures. Those will
/// stray the further, the more the samples differ.
static double findConvHeadroom(std::vector<float> spans) {
  llvm::sort(spans);
  double median = spans[spans.size() / 2];
  return median > 0 ? std::min(std::sqrt(spans.back() / median), kMaxConvHeadroom) : 1;
}

namespace {

/// The migrated values of one activation.
class Spread {
public:
  explicit Spread(Activation &activation) : activation(activation), histogram(makeHistogram()) {}

  void add(const Tensor &values) {
    float lowest = 0, highest = 0;
    forEachRow(values, activation.migration, [&](ArrayRef<float> row) {
      float low = 0, high = 0;
      for (float x : row) {
        histogram.add(x);
        low = std::min(low, x);
        high = std::max(high, x);
      }
      rows.add(low, high);
      if (high > low)
        normalizedRows.add(low / (high - low), high / (high - low));
      lowest = std::min(lowest, low);
      highest = std::max(highest, high);
    });
    pictures.add(lowest, highest);
  }

  void chooseGrid(const RangeRule &rule) {
    // Only samples that this pass skipped may have reached the activation.
    if (rows.getCount() == 0) {
      activation.grid = histogram.fit({RangeRule::Kind::MinMax}, isCentered()).grid;
      return;
    }
    bool isMap = activation.role == Role::ConvInput && !activation.hasWindowsAsTokens();
    Fit fixed = histogram.fit(RangeRule(), isCentered(), isMap ? kConvClipWeight : 1);
    // The fewer rows were seen, the further later ones will stray.
    fixed.grid.scale *= static_cast<float>(1 + 2 / std::sqrt(rows.getCount()));
    if (isMap)
      fixed.grid.scale *= static_cast<float>(findConvHeadroom(activation.spans));
    bool hasOwnRule = rule.kind != RangeRule::Kind::LeastError;
    if (hasOwnRule)
      fixed.grid = histogram.fit(rule, isCentered()).grid;

    Fit perToken = (isMap ? pictures : rows).fit();
    bool resistsOneScale = !isMap && !isCentered() &&
                           std::sqrt(fixed.error / getVariance()) > kResistantError &&
                           std::sqrt(perToken.error / fixed.error) < kPerTokenShare;
    activation.isPerToken =
        resistsOneScale || (!hasOwnRule && (activation.isPerToken || isSeenTooLittle(activation)));
    // In sound, a quiet window counts as much as a loud one, since a norm follows.
    if (activation.hasWindowsAsTokens())
      perToken.grid = normalizedRows.fit().grid;
    activation.grid = activation.isPerToken ? perToken.grid : fixed.grid;
  }

private:
  /// A right operand with no zero point spares the product the sums of the left one's rows.
  bool isCentered() const { return activation.role == Role::RightOperand; }

  Histogram makeHistogram() const {
    auto [low, high] = activation.migration.findRange(activation.channels);
    return {low, high};
  }

  double getVariance() const {
    const Migration &migration = activation.migration;
    double total = 0;
    for (auto [index, channel] : llvm::enumerate(activation.channels))
      total += channel.getVariance() *
               (migration.isIdentity() ? 1 : migration.factors[index] * migration.factors[index]);
    return total / static_cast<double>(activation.channels.size());
  }

  Activation &activation;
  Histogram histogram;
  RowRanges rows, normalizedRows, pictures;
};

/// Runs the float model, and shows each activation that can be seen from outside.
class Observer {
public:
  Observer(Recipe &recipe, Workbench &workbench) : workbench(workbench) {
    for (Activation &activation : recipe.activations)
      if (canExpose(activation.value))
        activations.push_back(&activation);
    if (activations.empty())
      return;
    // With the outputs too, it spares the checks from compiling the float model again.
    auto values = llvm::map_to_vector(activations, std::mem_fn(&Activation::value));
    llvm::append_range(values, recipe.function.front().getTerminator()->getOperands());
    program = probe(recipe.function, values, workbench);
    if (failed(program))
      return;
    recipe.reference = [run = *program,
                        skipped = llvm::size(activations)](ArrayRef<Tensor> inputs) {
      FailureOr<Tensors> results = run(inputs);
      if (succeeded(results))
        results->erase(results->begin(), results->begin() + skipped);
      return results;
    };
  }

  /// Skips empty tensors, such as those of a branch that was not taken. `add` is called on several
  /// threads, so it may change only what belongs to its activation, and nothing in the context.
  LogicalResult observe(StringRef activity, ArrayRef<size_t> samples,
                        function_ref<void(Activation &, const Tensor &)> add) {
    if (activations.empty() || failed(program))
      return success(activations.empty());
    return workbench.forEachSample(activity, samples, [&](ArrayRef<Tensor> inputs) {
      FailureOr<Tensors> values = (*program)(inputs);
      for (size_t i = 0; succeeded(values) && i < activations.size(); ++i)
        if ((*values)[i].size() > 0)
          threads.async([&, i] { add(*activations[i], (*values)[i]); });
      threads.wait();
      return LogicalResult(values);
    });
  }

private:
  Workbench &workbench;
  SmallVector<Activation *> activations;
  FailureOr<Workbench::Program> program;
  llvm::DefaultThreadPool threads;
};

} // namespace

static void addToStatistics(Activation &activation, const Tensor &values,
                            const InputStatistics::Effort &effort, int64_t sampleCount) {
  if (!activation.meetsWeights())
    return;
  for (Layer *reader : activation.readers) {
    Layer *owner = activation.role == Role::DenseInput ? activation.readers.front() : reader;
    auto product = cast<ProductOpInterface>(owner->op);
    if (!owner->statistics)
      owner->statistics = std::make_shared<InputStatistics>(
          product, /*isPadded=*/product.getLhs() != activation.value, effort);
    if (reader == owner)
      owner->statistics->add(values, activation.migration, sampleCount);
    else
      reader->statistics = owner->statistics;
  }
}

/// A mean over a few rows is mostly chance.
static bool hasDrift(const Activation &activation) {
  return activation.meetsWeights() && !activation.channels.empty() &&
         activation.channels.front().count >= kFewRows &&
         (activation.role == Role::DenseInput || !activation.isPerToken);
}

static LogicalResult measureDrift(Recipe &recipe, Observer &observer, ArrayRef<size_t> samples) {
  DenseMap<Activation *, int64_t> rows;
  for (Activation &activation : recipe.activations)
    if (hasDrift(activation))
      rows[&activation] = 0;
  if (failed(observer.observe("correcting biases", samples,
                              [&](Activation &activation, const Tensor &values) {
                                if (auto seen = rows.find(&activation); seen != rows.end())
                                  seen->second += addToDrift(activation, values);
                              })))
    return failure();
  for (auto [activation, count] : rows)
    for (double &drift : activation->drift)
      drift /= static_cast<double>(count);
  return success();
}

LogicalResult quantizer::calibrate(Recipe &recipe, const RangeRule &rule, ArrayRef<size_t> samples,
                                   ArrayRef<size_t> spannedToo, Workbench &workbench) {
  Observer observer(recipe, workbench);
  if (failed(observer.observe("measuring channels",
                              llvm::to_vector(llvm::concat<const size_t>(samples, spannedToo)),
                              addToChannels)))
    return failure();

  llvm::MapVector<Activation *, Spread> spreads;
  DenseSet<Activation *> withoutRange;
  for (Activation &activation : recipe.activations) {
    if (activation.channels.empty())
      continue;
    StringRef obstacle = findObstacle(activation);
    if (recipe.distrustsRanges || showsNoRange(activation, samples.size())) {
      withoutRange.insert(&activation);
      if (obstacle.empty() && activation.role == Role::RightOperand)
        obstacle = "a product of two activations needs ranges, and the samples show none";
    }
    if (!obstacle.empty()) {
      for (Layer *reader : activation.readers)
        reader->reasonForFloat = obstacle;
      activation.channels.clear();
      continue;
    }
    if (activation.meetsWeights() && !activation.hasWindowsAsTokens())
      chooseMigration(activation, /*mayCenter=*/!recipe.distrustsRanges);
    spreads.try_emplace(&activation, activation);
  }

  double work = recipe.countWork();
  SmallVector<size_t> some = takeEvenly(
      samples, rule.kind == RangeRule::Kind::Percentile
                   ? samples.size()
                   : countAffordable(kHistogramWork, work, kMinHistogramSamples, samples.size()));
  auto addToSpread = [&](Activation &activation, const Tensor &values) {
    if (auto *spread = spreads.find(&activation); spread != spreads.end()) {
      spread->second.add(values);
      addToStatistics(activation, values, kEffortForBytes, llvm::size(some));
    }
  };
  if (failed(observer.observe("choosing ranges", some, addToSpread)))
    return failure();
  for (auto &[activation, spread] : spreads) {
    if (withoutRange.contains(activation))
      activation->isPerToken = true;
    else
      spread.chooseGrid(rule);
  }
  if (recipe.distrustsRanges)
    return success();
  return measureDrift(
      recipe, observer,
      takeEvenly(samples, countAffordable(kDriftWork, work, kMinDriftSamples, kMaxDriftSamples)));
}

LogicalResult quantizer::gatherStatistics(Recipe &recipe, ArrayRef<size_t> samples,
                                          Workbench &workbench) {
  return Observer(recipe, workbench)
      .observe("measuring inputs", samples, [&](Activation &activation, const Tensor &values) {
        addToStatistics(activation, values, kEffortForBlocks, llvm::size(samples));
      });
}

void quantizer::scaleUnseenPerToken(Recipe &recipe, bool areMeasured) {
  for (Activation &activation : recipe.activations) {
    if (!activation.channels.empty())
      continue;
    activation.isPerToken = true;
    balanceByWeights(recipe, activation);
    for (Layer *reader : activation.readers) {
      if (!reader->isQuantized())
        continue;
      if (!activation.meetsWeights())
        reader->reasonForFloat = "a product of two activations needs calibration, and no sample "
                                 "reached it";
      // Each result reads one channel, so a quiet channel that is rounded away is lost for good.
      else if (reader->isDepthwise() && !areMeasured)
        reader->reasonForFloat = "a depthwise layer needs samples that reach it";
    }
  }
}
