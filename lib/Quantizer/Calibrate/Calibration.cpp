#include "Calibrate/Calibration.h"

#include "Calibrate/Equalization.h"
#include "Support/ModelCopy.h"
#include "Support/Subsampling.h"
#include "quantc/Analysis/ValueKinds.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/Support/ThreadPool.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;
using Role = Activation::Role;

/// Per-token scales cost two more passes over a tensor. They are used if a per-tensor scale leaves
/// more than this relative error, and they leave less than this share of that.
static constexpr double kMaxPerTensorError = 0.025, kPerTokenShare = 0.7;

/// The clipped values of a feature map are neighbours, so pooling does not average their errors
/// away as it does rounding errors. They therefore count this many times.
static constexpr double kConvClipWeight = 16, kMaxConvHeadroom = 1.5;
/// Fewer rows than this give no reliable range, and scaling so few at run time costs little.
static constexpr double kFewRows = 256;
/// A feature map with at most this many positions counts as one row. It is among the last of its
/// network, where each channel responds to a kind of image that the samples may lack.
static constexpr int64_t kSmallMap = 64;

/// The channels' ranges use every sample. Histograms and means converge sooner, so they use only as
/// many samples as fit these numbers of multiply-adds.
static constexpr double kHistogramWork = 4e11, kBiasWork = 1e11;
static constexpr size_t kMinHistogramSamples = 32, kMinBiasSamples = 8, kMaxBiasSamples = 32;
static constexpr InputStatistics::Effort kInt4Effort = {/*maxWidth=*/2048, /*maxRows=*/32768};
static constexpr InputStatistics::Effort kInt8Effort = {/*maxWidth=*/1024, /*maxRows=*/4096};

static void addToChannels(Activation &activation, const Tensor &values) {
  int64_t count = activation.isMultipliedByWeights() ? values.getShape().back() : 1;
  activation.channels.resize(count);
  Moments all;
  activation.secondExtremes.resize(count);
  for (auto [total, second, more] :
       llvm::zip(activation.channels, activation.secondExtremes, measureChannels(values, count))) {
    second.add({std::max(total.low, more.low), std::min(total.high, more.high), more.count,
                more.sum, more.squares});
    total.add(more);
    all.add(more);
  }
  activation.spans.push_back(all.high - all.low);
}

/// Calls `visit` with the smoothed values of each row.
static void forEachRow(const Tensor &values, const Smoothing &smoothing,
                       function_ref<void(ArrayRef<float>)> visit) {
  int64_t width = values.getShape().back();
  std::vector<float> row(width);
  for (int64_t start = 0; start < values.size(); start += width) {
    std::memcpy(row.data(), &values.getBytes()[start * sizeof(float)], width * sizeof(float));
    for (size_t channel = 0; channel < smoothing.factors.size(); ++channel)
      row[channel] = row[channel] * smoothing.factors[channel] + smoothing.offsets[channel];
    visit(row);
  }
}

/// Adds up each channel's rounding errors, and returns the number of rows. The errors do not cancel
/// where values cluster within one step, as they do after GELU.
static int64_t addToRoundingBias(Activation &activation, const Tensor &values) {
  const Grid &grid = activation.grid;
  auto low = static_cast<float>(grid.getLow()), high = static_cast<float>(grid.getHigh());
  auto lowest = static_cast<float>(-grid.zeroPoint), highest = lowest + Grid::kSteps;
  activation.roundingBias.resize(values.getShape().back());
  forEachRow(values, activation.smoothing, [&](ArrayRef<float> row) {
    float fill = 1;
    if (activation.isPerToken) {
      auto [least, most] = std::minmax_element(row.begin(), row.end());
      fill = std::max(*most / high, low < 0 ? *least / low : 0);
    }
    float step = grid.scale * fill;
    for (size_t i = 0; step > 0 && i < row.size(); ++i)
      activation.roundingBias[i] += roundWithin(row[i] / step, lowest, highest) * step - row[i];
  });
  return values.size() / values.getShape().back();
}

static StringRef findReasonForFloat(const Activation &activation) {
  for (const Moments &channel : activation.channels) {
    if (!std::isfinite(channel.sum) || std::max(-channel.low, channel.high) >= kMaskMagnitude)
      return "an operand holds a mask's fill value, infinity or NaN";
  }
  return "";
}

/// Whether the activation is nearly the same in all samples, or only one sample reaches it.
static bool lacksRange(const Activation &activation, size_t sampleCount) {
  constexpr double kLeastVariedShare = 1e-4;
  double variance = 0, squares = 0;
  for (const Moments &channel : activation.channels) {
    variance += channel.getVariance();
    squares += channel.squares / channel.count;
  }
  return variance <= kLeastVariedShare * squares ||
         (activation.spans.size() == 1 && sampleCount > 1);
}

static bool hasTooFewRows(const Activation &activation) {
  if (!activation.isMultipliedByWeights())
    return false;
  Dims dims = getDims(activation.value);
  bool isSmallMap =
      activation.role == Role::ConvInput &&
      product(ArrayRef(dims).drop_front().drop_back()).getConstant().value_or(INT64_MAX) <=
          kSmallMap;
  return activation.channels.front().count < (isSmallMap ? double{kSmallMap} : 1) * kFewRows;
}

/// Returns the factor by which to widen a feature map's range. The positions of one image are
/// correlated, so it depends on how much the samples differ, and not on the number of rows.
static double findConvHeadroom(std::vector<float> spans) {
  llvm::sort(spans);
  double median = spans[spans.size() / 2];
  return median > 0 ? std::min(std::sqrt(spans.back() / median), kMaxConvHeadroom) : 1;
}

namespace {

/// Collects the distribution of one activation's smoothed values, and chooses its grid from that.
class RangeObserver {
public:
  explicit RangeObserver(Activation &activation)
      : activation(activation), histogram(makeHistogram()) {}

  void add(const Tensor &values) {
    float lowest = 0, highest = 0;
    forEachRow(values, activation.smoothing, [&](ArrayRef<float> row) {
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
    images.add(lowest, highest);
  }

  void chooseGrid(const RangeRule &rule) {
    // This pass uses a subset of the samples, and none of them may have reached the activation.
    if (rows.getCount() == 0) {
      activation.grid = histogram.fit({RangeRule::Kind::MinMax}, isCentered()).grid;
      return;
    }
    bool isMap = activation.role == Role::ConvInput && !activation.hasWindowsAsTokens();
    Fit fixed = histogram.fit(RangeRule(), isCentered(), isMap ? kConvClipWeight : 1);
    // The fewer rows were seen, the more later ones will exceed their range.
    fixed.grid.scale *= static_cast<float>(1 + 2 / std::sqrt(rows.getCount()));
    if (isMap)
      fixed.grid.scale *= static_cast<float>(findConvHeadroom(activation.spans));
    bool hasOwnRule = rule.kind != RangeRule::Kind::LeastError;
    if (hasOwnRule)
      fixed.grid = histogram.fit(rule, isCentered()).grid;

    Fit perToken = (isMap ? images : rows).fit();
    bool needsTokenScales = !isMap && !isCentered() &&
                            std::sqrt(fixed.error / getVariance()) > kMaxPerTensorError &&
                            std::sqrt(perToken.error / fixed.error) < kPerTokenShare;
    activation.isPerToken =
        needsTokenScales || (!hasOwnRule && (activation.isPerToken || hasTooFewRows(activation)));
    // In audio, a quiet window matters as much as a loud one, since a norm follows.
    if (activation.hasWindowsAsTokens())
      perToken.grid = normalizedRows.fit().grid;
    activation.grid = activation.isPerToken ? perToken.grid : fixed.grid;
  }

private:
  /// If the right operand has no zero point, the product need not sum the left one's rows.
  bool isCentered() const { return activation.role == Role::RightOperand; }

  Histogram makeHistogram() const {
    auto [low, high] = activation.smoothing.findRange(activation.channels);
    return {low, high};
  }

  double getVariance() const {
    const Smoothing &smoothing = activation.smoothing;
    double total = 0;
    for (auto [index, channel] : llvm::enumerate(activation.channels))
      total += channel.getVariance() *
               (smoothing.isIdentity() ? 1 : smoothing.factors[index] * smoothing.factors[index]);
    return total / static_cast<double>(activation.channels.size());
  }

  Activation &activation;
  Histogram histogram;
  RowRanges rows, normalizedRows, images;
};

/// Runs the float model, and passes the values of its activations to a callback.
class ActivationProbe {
public:
  ActivationProbe(QuantConfig &config, ModelRunner &runner) : runner(runner) {
    for (Activation &activation : config.activations)
      if (canExpose(activation.value))
        activations.push_back(&activation);
    if (activations.empty())
      return;
    // The probe also returns the outputs, so that later stages can use it as the float reference.
    auto values = llvm::map_to_vector(activations, std::mem_fn(&Activation::value));
    llvm::append_range(values, config.function.front().getTerminator()->getOperands());
    program = compileProbe(config.function, values, runner);
    if (failed(program))
      return;
    config.reference = [run = *program,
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
    return runner.forEachSample(activity, samples, [&](ArrayRef<Tensor> inputs) {
      FailureOr<Tensors> values = (*program)(inputs);
      for (size_t i = 0; succeeded(values) && i < activations.size(); ++i)
        if ((*values)[i].size() > 0)
          threads.async([&, i] { add(*activations[i], (*values)[i]); });
      threads.wait();
      return LogicalResult(values);
    });
  }

private:
  ModelRunner &runner;
  SmallVector<Activation *> activations;
  FailureOr<ModelRunner::Program> program;
  llvm::DefaultThreadPool threads;
};

} // namespace

static void addToStatistics(Activation &activation, const Tensor &values,
                            const InputStatistics::Effort &effort, int64_t sampleCount) {
  if (!activation.isMultipliedByWeights())
    return;
  for (Layer *consumer : activation.consumers) {
    Layer *owner = activation.role == Role::DenseInput ? activation.consumers.front() : consumer;
    auto product = cast<ProductOpInterface>(owner->op);
    if (!owner->statistics)
      owner->statistics = std::make_shared<InputStatistics>(
          product, /*isPadded=*/product.getLhs() != activation.value, effort);
    if (consumer == owner)
      owner->statistics->add(values, activation.smoothing, sampleCount);
    else
      consumer->statistics = owner->statistics;
  }
}

/// A mean over only a few rows would be mostly noise.
static bool canMeasureRoundingBias(const Activation &activation) {
  return activation.isMultipliedByWeights() && !activation.channels.empty() &&
         activation.channels.front().count >= kFewRows &&
         (activation.role == Role::DenseInput || !activation.isPerToken);
}

static LogicalResult measureRoundingBias(QuantConfig &config, ActivationProbe &activationProbe,
                                         ArrayRef<size_t> samples) {
  DenseMap<Activation *, int64_t> rows;
  for (Activation &activation : config.activations)
    if (canMeasureRoundingBias(activation))
      rows[&activation] = 0;
  if (failed(activationProbe.observe("correcting biases", samples,
                                     [&](Activation &activation, const Tensor &values) {
                                       if (auto seen = rows.find(&activation); seen != rows.end())
                                         seen->second += addToRoundingBias(activation, values);
                                     })))
    return failure();
  for (auto [activation, count] : rows)
    for (double &roundingBias : activation->roundingBias)
      roundingBias /= static_cast<double>(count);
  return success();
}

LogicalResult quantizer::calibrate(QuantConfig &config, const RangeRule &rule,
                                   ArrayRef<size_t> samples, ArrayRef<size_t> extraMinMaxSamples,
                                   ModelRunner &runner) {
  ActivationProbe activationProbe(config, runner);
  if (failed(activationProbe.observe(
          "measuring channels",
          llvm::to_vector(llvm::concat<const size_t>(samples, extraMinMaxSamples)), addToChannels)))
    return failure();

  llvm::MapVector<Activation *, RangeObserver> observers;
  DenseSet<Activation *> withoutRange;
  for (Activation &activation : config.activations) {
    if (activation.channels.empty())
      continue;
    StringRef reason = findReasonForFloat(activation);
    for (Layer *consumer : activation.consumers)
      consumer->mayUseInt16 &= reason.empty();
    if (config.hasTooFewSamples || lacksRange(activation, samples.size())) {
      withoutRange.insert(&activation);
      if (reason.empty() && activation.role == Role::RightOperand)
        reason = "a product of two activations needs ranges, and the samples show none";
    }
    if (!reason.empty()) {
      for (Layer *consumer : activation.consumers)
        consumer->reasonForFloat = reason;
      activation.channels.clear();
      continue;
    }
    if (activation.isMultipliedByWeights() && !activation.hasWindowsAsTokens())
      chooseSmoothing(activation, /*mayCenter=*/!config.hasTooFewSamples);
    observers.try_emplace(&activation, activation);
  }

  double work = config.countWork();
  SmallVector<size_t> some = takeEvenly(
      samples, rule.kind == RangeRule::Kind::Percentile
                   ? samples.size()
                   : countRunsInBudget(kHistogramWork, work, kMinHistogramSamples, samples.size()));
  auto addToObserver = [&](Activation &activation, const Tensor &values) {
    if (auto *observer = observers.find(&activation); observer != observers.end()) {
      observer->second.add(values);
      addToStatistics(activation, values, kInt8Effort, llvm::size(some));
    }
  };
  if (failed(activationProbe.observe("choosing ranges", some, addToObserver)))
    return failure();
  for (auto &[activation, observer] : observers) {
    if (withoutRange.contains(activation))
      activation->isPerToken = true;
    else
      observer.chooseGrid(rule);
  }
  if (config.hasTooFewSamples)
    return success();
  return measureRoundingBias(
      config, activationProbe,
      takeEvenly(samples, countRunsInBudget(kBiasWork, work, kMinBiasSamples, kMaxBiasSamples)));
}

LogicalResult quantizer::gatherStatistics(QuantConfig &config, ArrayRef<size_t> samples,
                                          ModelRunner &runner) {
  return ActivationProbe(config, runner)
      .observe("measuring inputs", samples, [&](Activation &activation, const Tensor &values) {
        addToStatistics(activation, values, kInt4Effort, llvm::size(samples));
      });
}

void quantizer::scaleUncalibratedPerToken(QuantConfig &config, bool areMeasured) {
  for (Activation &activation : config.activations) {
    if (!activation.channels.empty())
      continue;
    activation.isPerToken = true;
    equalizeByWeights(config, activation);
    for (Layer *consumer : activation.consumers) {
      if (!consumer->isQuantized())
        continue;
      if (!activation.isMultipliedByWeights())
        consumer->reasonForFloat = "a product of two activations needs calibration, and no sample "
                                   "reached it";
      // Each result reads one channel, so a small channel that rounds to zero is lost entirely.
      else if (consumer->isDepthwise() && !areMeasured)
        consumer->reasonForFloat = "a depthwise layer needs samples that reach it";
    }
  }
}
