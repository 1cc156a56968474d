// Finds the samples that would mislead calibration, before any long work.

#include "Origins.h"
#include "Recipe.h"
#include "llvm/Support/FormatVariadic.h"

#include <set>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

/// How many times wider than the others' the values of an unusual and of a wild sample spread.
static constexpr double kUnusualRatio = 1.5, kWildRatio = 8;
/// One in this many samples may be wild without hiding the others that are.
static constexpr size_t kWildOneIn = 10;
/// A scale that spans an input leaves only a few steps to one that is this many times smaller.
static constexpr double kMixedRatio = 16;
/// It takes one such input in this many to count.
static constexpr size_t kQuietOneIn = 50;
/// The center of a channel is the median of its means in this many samples.
static constexpr size_t kCenterSamples = 15;

template <typename T>
static T getMedian(std::vector<T> values) {
  llvm::sort(values);
  return values[(values.size() - 1) / 2];
}

namespace {

/// Measures how widely one tensor's values spread in each sample.
struct Gauge {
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
  /// Of an input, the largest magnitude in each row of each sample's batch.
  std::vector<std::pair<float, size_t>> peaks = {};
};

} // namespace

static std::vector<double> measureGains(const Activation &activation) {
  std::vector<double> gains(cast<ShapedType>(activation.value.getType()).getShape().back());
  for (const Layer *reader : activation.readers)
    for (int64_t row : llvm::seq(reader->weights->getShape().front()))
      forEachWeight(*reader, row, [&](double weight, int64_t at) { gains[at] += weight * weight; });
  for (double &gain : gains)
    gain = std::sqrt(gain);
  return gains;
}

/// The float inputs, and what the first quantized products read. What goes wrong deeper in the
/// model is no fault of a sample's.
static std::vector<Gauge> placeGauges(const Recipe &recipe) {
  func::FuncOp function = recipe.function;
  std::vector<Gauge> gauges;
  for (BlockArgument input : function.getArguments())
    if (getElementTypeOrSelf(input).isF32())
      gauges.push_back({"input '" + getInputName(function, input.getArgNumber()) + "'", input});

  DenseSet<Operation *> deep;
  for (const Layer &layer : recipe.layers)
    if (layer.lhs)
      deep.insert(layer.op);
  auto isDeep = [&](Value value) { return deep.contains(value.getDefiningOp()); };
  for (Operation &op : function.front())
    if (op.getNumRegions() > 0 || llvm::any_of(op.getOperands(), isDeep))
      deep.insert(&op);
  for (const Activation &activation : recipe.activations) {
    if (!activation.meetsWeights() || isDeep(activation.value) ||
        Value(activation.value).getParentBlock() != &function.front())
      continue;
    std::string name = "the input of " + getNodeName(activation.readers.front()->op);
    if (activation.value.getDefiningOp())
      gauges.push_back({name, activation.value});
    Gauge &weighted = gauges.emplace_back(Gauge{name, activation.value, measureGains(activation)});
    weighted.means.resize(weighted.gains.size());
  }
  return gauges;
}

static LogicalResult readGauges(func::FuncOp function, MutableArrayRef<Gauge> gauges,
                                ArrayRef<size_t> samples, Workbench &workbench) {
  FailureOr<Workbench::Program> program =
      probe(function, llvm::map_to_vector(gauges, [](const Gauge &each) { return each.value; }),
            workbench);
  auto read = [&](ArrayRef<size_t> some, function_ref<void(Gauge &, const Tensor &, size_t)> add) {
    return workbench.forEachSample("screening", some, [&](ArrayRef<Tensor> inputs) {
      FailureOr<Tensors> values = (*program)(inputs);
      for (size_t i = 0; succeeded(values) && i < gauges.size(); ++i)
        add(gauges[i], (*values)[i], some.front());
      some = some.drop_front();
      return LogicalResult(values);
    });
  };
  auto addMeans = [](Gauge &gauge, const Tensor &values, size_t) {
    if (!gauge.gains.empty())
      gauge.addMeans(values);
  };
  return success(succeeded(program) &&
                 succeeded(read(takeEvenly(samples, kCenterSamples), addMeans)) &&
                 succeeded(read(samples, std::mem_fn(&Gauge::addSpan))));
}

/// Where samples differ widely anyway, as recordings do in loudness, an outlier must lie further.
static void judge(Gauge &gauge, std::map<size_t, double> &wild, std::set<size_t> &unusual,
                  const Workbench &workbench) {
  llvm::erase_if(gauge.spans, [&](auto span) { return wild.count(span.second); });
  llvm::sort(gauge.spans, std::greater<>());
  ArrayRef<std::pair<double, size_t>> spans = gauge.spans;
  if (spans.size() < 2)
    return;
  double median = spans[spans.size() / 2].first;
  double usual = spans[std::max<size_t>(1, spans.size() / kWildOneIn)].first;
  for (; spans.front().first > kWildRatio * usual * (usual / median); spans = spans.drop_front()) {
    auto [span, sample] = spans.front();
    wild[sample] = span;
    std::string finding = std::isinf(span)
                              ? " is not finite"
                              : llvm::formatv(" spreads {0} times as wide as in the other samples",
                                              llvm::format("%.3g", span / usual))
                                    .str();
    emitWarning(workbench.getLoc(sample))
        << gauge.name << finding
        << ", so the sample sets no range; look for a wrong value, or add more samples like it";
  }
  if (spans.size() > 2 &&
      spans[0].first > spans[1].first * std::max(kUnusualRatio, spans[1].first / median))
    unusual.insert(spans[0].second);
}

static bool mixesMagnitudes(const Gauge &gauge, ArrayRef<size_t> sortedSamples) {
  std::vector<float> peaks;
  for (auto [peak, sample] : gauge.peaks)
    if (llvm::binary_search(sortedSamples, sample))
      peaks.push_back(peak);
  llvm::sort(peaks);
  return !peaks.empty() && peaks.back() > kMixedRatio * peaks[peaks.size() / kQuietOneIn];
}

FailureOr<Screening> quantizer::screenSamples(const Recipe &recipe, ArrayRef<size_t> samples,
                                              Workbench &workbench) {
  std::vector<Gauge> gauges = placeGauges(recipe);
  if (!gauges.empty() && failed(readGauges(recipe.function, gauges, samples, workbench)))
    return failure();
  std::map<size_t, double> wild;
  std::set<size_t> unusual;
  for (Gauge &gauge : gauges)
    judge(gauge, wild, unusual, workbench);

  Screening result;
  for (size_t sample : samples) {
    if (!wild.count(sample))
      (unusual.count(sample) ? result.unusual : result.kept).push_back(sample);
    else if (std::isfinite(wild[sample]))
      result.wild.push_back(sample);
  }
  // Each gauge may have picked another one.
  if (result.kept.size() < 2) {
    result.kept.append(std::exchange(result.unusual, {}));
    llvm::sort(result.kept);
  }
  result.mixesMagnitudes =
      llvm::any_of(gauges, [&](const Gauge &gauge) { return mixesMagnitudes(gauge, result.kept); });
  return result;
}
