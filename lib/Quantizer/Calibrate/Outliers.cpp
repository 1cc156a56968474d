#include "Calibrate/Outliers.h"

#include "Support/ModelCopy.h"
#include "Support/Subsampling.h"
#include "quantc/Analysis/ValueKinds.h"
#include "llvm/Support/FormatVariadic.h"

#include <set>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

/// A sample is a mild or an extreme outlier if its span is this many times that of the others.
static constexpr double kUnusualRatio = 1.5, kExtremeRatio = 8;
/// Up to one in this many samples can be extreme outliers, and all of them are still found.
static constexpr size_t kExtremeOneIn = 10;
/// A scale that spans an input leaves only a few steps to one that is this many times smaller.
static constexpr double kMixedRatio = 16;
/// Magnitudes count as mixed if at least one input in this many is that small.
static constexpr size_t kSmallOneIn = 50;
/// The center of a channel is the median of its means in this many samples.
static constexpr size_t kCenterSamples = 15;

template <typename T>
static T getMedian(std::vector<T> values) {
  llvm::sort(values);
  return values[(values.size() - 1) / 2];
}

namespace {

/// Records the span of one tensor, its highest value minus its lowest, in each sample.
struct SpanObserver {
  void addMeans(const Tensor &values) {
    for (auto [known, channel] : llvm::zip(means, measureChannels(values, llvm::size(means))))
      if (std::isfinite(channel.getMean()) && known.size() < kCenterSamples)
        known.push_back(channel.getMean());
  }

  void addSpan(const Tensor &values, size_t sample) {
    double low = 0, high = 0;
    int64_t count = gains.empty() ? 1 : llvm::size(gains);
    for (auto [index, channel] : llvm::enumerate(measureChannels(values, count))) {
      double gain = gains.empty() ? 1 : gains[index];
      double center = gains.empty() || means[index].empty() ? 0 : getMedian(means[index]);
      low = std::min(low, (channel.low - center) * gain);
      high = std::max(high, std::isnan(channel.sum) ? INFINITY : (channel.high - center) * gain);
    }
    // Zeros say nothing of how large values may be.
    if (high > low)
      spans.emplace_back(high - low, sample);
    if (isa<BlockArgument>(value) && gains.empty() && values.getRank() > 1)
      addPeaks(values, sample);
  }

  void addPeaks(const Tensor &values, size_t sample) {
    int64_t width = values.size() / std::max<int64_t>(values.getShape().front(), 1);
    for (int64_t start = 0; start < values.size(); start += width) {
      float peak = 0;
      for (int64_t i : llvm::seq(start, start + width))
        peak = std::max(peak, std::fabs(values.getFloat(i)));
      if (peak > 0 && peak < kMaskMagnitude)
        peaks.emplace_back(peak, sample);
    }
  }

  std::string name;
  Value value;
  /// If set, each channel is centered and multiplied by how strongly the weights read it. A value
  /// that is far off for its own channel then shows, even beside larger channels.
  std::vector<double> gains = {};
  std::vector<std::vector<double>> means = {};
  std::vector<std::pair<double, size_t>> spans = {};
  /// For an input of the model, the largest magnitude in each row of each sample's batch.
  std::vector<std::pair<float, size_t>> peaks = {};
};

} // namespace

static std::vector<double> measureGains(const Activation &activation) {
  std::vector<double> gains(cast<ShapedType>(activation.value.getType()).getShape().back());
  for (const Layer *consumer : activation.consumers)
    for (int64_t row : llvm::seq(consumer->weights->getShape().front()))
      forEachWeight(*consumer, row,
                    [&](double weight, int64_t at) { gains[at] += weight * weight; });
  for (double &gain : gains)
    gain = std::sqrt(gain);
  return gains;
}

/// Observes the float inputs, and the inputs of the first quantized products. An outlier deeper in
/// the model is not the sample's fault.
static std::vector<SpanObserver> createObservers(const QuantConfig &config) {
  func::FuncOp function = config.function;
  std::vector<SpanObserver> observers;
  for (BlockArgument input : function.getArguments())
    if (getElementTypeOrSelf(input).isF32())
      observers.push_back({"input '" + getInputName(function, input.getArgNumber()) + "'", input});

  DenseSet<Operation *> deep;
  for (const Layer &layer : config.layers)
    if (layer.lhs)
      deep.insert(layer.op);
  auto isDeep = [&](Value value) { return deep.contains(value.getDefiningOp()); };
  for (Operation &op : function.front())
    if (op.getNumRegions() > 0 || llvm::any_of(op.getOperands(), isDeep))
      deep.insert(&op);
  for (const Activation &activation : config.activations) {
    if (!activation.isMultipliedByWeights() || isDeep(activation.value) ||
        Value(activation.value).getParentBlock() != &function.front())
      continue;
    std::string name = "the input of " + getNodeName(activation.consumers.front()->op);
    if (activation.value.getDefiningOp())
      observers.push_back({name, activation.value});
    SpanObserver &weighted =
        observers.emplace_back(SpanObserver{name, activation.value, measureGains(activation)});
    weighted.means.resize(weighted.gains.size());
  }
  return observers;
}

static LogicalResult runObservers(func::FuncOp function, MutableArrayRef<SpanObserver> observers,
                                  ArrayRef<size_t> samples, ModelRunner &runner) {
  FailureOr<ModelRunner::Program> program = compileProbe(
      function, llvm::map_to_vector(observers, [](const SpanObserver &each) { return each.value; }),
      runner);
  auto read = [&](ArrayRef<size_t> some,
                  function_ref<void(SpanObserver &, const Tensor &, size_t)> add) {
    return runner.forEachSample("screening", some, [&](ArrayRef<Tensor> inputs) {
      FailureOr<Tensors> values = (*program)(inputs);
      for (size_t i = 0; succeeded(values) && i < observers.size(); ++i)
        add(observers[i], (*values)[i], some.front());
      some = some.drop_front();
      return LogicalResult(values);
    });
  };
  auto addMeans = [](SpanObserver &observer, const Tensor &values, size_t) {
    if (!observer.gains.empty())
      observer.addMeans(values);
  };
  return success(succeeded(program) &&
                 succeeded(read(takeEvenly(samples, kCenterSamples), addMeans)) &&
                 succeeded(read(samples, std::mem_fn(&SpanObserver::addSpan))));
}

/// Adds to `extreme` and `unusual` the samples in which this tensor is an outlier. The thresholds
/// grow where the samples differ widely anyway, as recordings do in loudness.
static void flagOutliers(SpanObserver &observer, std::map<size_t, double> &extreme,
                         std::set<size_t> &unusual, const ModelRunner &runner) {
  llvm::erase_if(observer.spans, [&](auto span) { return extreme.count(span.second); });
  llvm::sort(observer.spans, std::greater<>());
  ArrayRef<std::pair<double, size_t>> spans = observer.spans;
  if (spans.size() < 2)
    return;
  double median = spans[spans.size() / 2].first;
  double usual = spans[std::max<size_t>(1, spans.size() / kExtremeOneIn)].first;
  for (; spans.front().first > kExtremeRatio * usual * (usual / median);
       spans = spans.drop_front()) {
    auto [span, sample] = spans.front();
    extreme[sample] = span;
    std::string finding = std::isinf(span)
                              ? " is not finite"
                              : llvm::formatv(" spreads {0} times as wide as in the other samples",
                                              llvm::format("%.3g", span / usual))
                                    .str();
    emitWarning(runner.getLoc(sample))
        << observer.name << finding
        << ", so the sample sets no range; look for a wrong value, or add more samples like it";
  }
  if (spans.size() > 2 &&
      spans[0].first > spans[1].first * std::max(kUnusualRatio, spans[1].first / median))
    unusual.insert(spans[0].second);
}

static bool mixesMagnitudes(const SpanObserver &observer, ArrayRef<size_t> sortedSamples) {
  std::vector<float> peaks;
  for (auto [peak, sample] : observer.peaks)
    if (llvm::binary_search(sortedSamples, sample))
      peaks.push_back(peak);
  llvm::sort(peaks);
  return !peaks.empty() && peaks.back() > kMixedRatio * peaks[peaks.size() / kSmallOneIn];
}

FailureOr<OutlierReport> quantizer::findOutliers(const QuantConfig &config,
                                                 ArrayRef<size_t> samples, ModelRunner &runner) {
  std::vector<SpanObserver> observers = createObservers(config);
  if (!observers.empty() && failed(runObservers(config.function, observers, samples, runner)))
    return failure();
  std::map<size_t, double> extreme;
  std::set<size_t> unusual;
  for (SpanObserver &observer : observers)
    flagOutliers(observer, extreme, unusual, runner);

  OutlierReport result;
  for (size_t sample : samples) {
    if (!extreme.count(sample))
      (unusual.count(sample) ? result.unusual : result.kept).push_back(sample);
    else if (std::isfinite(extreme[sample]))
      result.extreme.push_back(sample);
  }
  // Each observer may have flagged a different sample, which could leave too few.
  if (result.kept.size() < 2) {
    result.kept.append(std::exchange(result.unusual, {}));
    llvm::sort(result.kept);
  }
  result.mixesMagnitudes = llvm::any_of(observers, [&](const SpanObserver &observer) {
    return mixesMagnitudes(observer, result.kept);
  });
  return result;
}
