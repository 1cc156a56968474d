// The order of the quantizer's stages.

#include "Calibrate/Calibration.h"
#include "Calibrate/Diversity.h"
#include "Calibrate/Equalization.h"
#include "Calibrate/Outliers.h"
#include "Layers.h"
#include "Round/Int8Weights.h"
#include "Round/Rewrite.h"
#include "Round/WeightBlocks.h"
#include "Tune/AccuracyCheck.h"
#include "Tune/ErrorLimit.h"
#include "Tune/SensitiveLayers.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

/// One in this many samples is held out. Checking `--max-error` takes more than a report does.
static constexpr size_t kHoldOutToReport = 8, kHoldOutToLimit = 4;
static constexpr size_t kEnoughToReport = 16;

static SampleSplit split(ArrayRef<size_t> samples, bool hasLimit) {
  size_t every =
      hasLimit ? kHoldOutToLimit : std::max(kHoldOutToReport, samples.size() / kEnoughToReport);
  SampleSplit parts;
  for (auto [index, sample] : llvm::enumerate(samples))
    (index % every == 1 ? parts.heldOut : parts.calibration).push_back(sample);
  return parts;
}

/// Sets `config.sizes` from the sample with the most elements, so that no estimate of work is too
/// low.
static LogicalResult findSizes(QuantConfig &config, ArrayRef<size_t> samples, ModelRunner &runner) {
  config.sizes = guessSizes(config.function);
  int64_t most = -1;
  return runner.forEachSample("reading", samples, [&](ArrayRef<Tensor> inputs) {
    int64_t elements = llvm::sum_of(llvm::map_range(inputs, std::mem_fn(&Tensor::size)));
    if (elements > most)
      for (const auto &[name, size] : llvm::cantFail(checkInputs(config.function, inputs)))
        config.sizes[name] = size;
    most = std::max(most, elements);
    return success();
  });
}

namespace {

/// What each sample is used for.
struct SamplePlan {
  SampleSplit split;
  /// The samples that min-max ranges cover, besides those that calibrate.
  SmallVector<size_t> extraMinMaxSamples = {};
  bool isEnoughForRanges = true, mixesMagnitudes = false;
};

/// A configuration, and the measurements of its model.
struct Attempt {
  Attempt(func::FuncOp function, const SampleSplit &samples, ModelRunner &runner)
      : config{function}, evaluator(config, samples, runner) {}

  QuantConfig config;
  Evaluator evaluator;
  OwningOpRef<ModuleOp> withoutErrorLimit;
};

} // namespace

static FailureOr<SamplePlan> planSamples(const QuantConfig &config, const QuantizerOptions &options,
                                         ModelRunner &runner, QuantizedModel &result) {
  if (runner.listSamples().empty())
    return SamplePlan();
  Location loc = UnknownLoc::get(config.function->getContext());
  FailureOr<SampleDiversity> diversity = measureDiversity(runner);
  if (failed(diversity))
    return failure();
  // A dynamic model learns nothing from the samples, so outliers cannot harm it.
  FailureOr<OutlierReport> outliers = OutlierReport{diversity->distinct};
  if (!options.isDynamic && (!options.maxError || diversity->distinct.size() > 1)) {
    if (failed(checkDiversity(*diversity, options, loc, runner)))
      return failure();
    outliers = findOutliers(config, diversity->distinct, runner);
  }
  if (failed(outliers))
    return failure();
  SamplePlan plan = {split(outliers->kept, options.maxError.has_value())};
  if (options.maxError && plan.split.heldOut.empty())
    return emitError(loc) << "--max-error needs at least two samples that differ and are not "
                             "constant, since it holds some out";
  plan.split.leftOut = outliers->unusual;
  plan.split.leftOut.append(outliers->extreme);
  plan.isEnoughForRanges = diversity->isEnoughForRanges();
  plan.mixesMagnitudes = outliers->mixesMagnitudes;

  if (options.ranges.kind == RangeRule::Kind::MinMax) {
    plan.extraMinMaxSamples = outliers->unusual;
    if (!options.maxError)
      plan.extraMinMaxSamples.append(plan.split.heldOut);
  } else {
    for (size_t sample : outliers->unusual)
      result.unusualSamples.push_back(getNodeName(runner.getLoc(sample)));
  }
  return plan;
}

static LogicalResult roundLayers(QuantConfig &config, const QuantizerOptions &options,
                                 const SamplePlan &plan, ModelRunner &runner) {
  ArrayRef<size_t> samples = plan.split.calibration;
  if (!samples.empty() && failed(findSizes(config, samples, runner)))
    return failure();
  bool learns = !samples.empty() && !options.isDynamic;
  if (options.blockBits) {
    if (!learns || config.hasTooFewSamples)
      for (Activation &activation : config.activations)
        equalizeByWeights(config, activation);
    if (learns && failed(gatherStatistics(config, samples, runner)))
      return failure();
    return roundToBlocks(config, options.blockBits, runner);
  }
  if (learns && failed(calibrate(config, options.ranges, samples, plan.extraMinMaxSamples, runner)))
    return failure();
  scaleUncalibratedPerToken(config, /*areMeasured=*/options.isDynamic && !samples.empty());
  return roundToInt8(config, runner);
}

/// Rounds the layers, measures the result, and keeps layers in float as the options ask.
static LogicalResult quantizeAndTune(Attempt &attempt, const QuantizerOptions &options,
                                     const SamplePlan &plan) {
  Evaluator &evaluator = attempt.evaluator;
  if (failed(roundLayers(attempt.config, options, plan, evaluator.runner)))
    return failure();
  if (plan.split.calibration.empty())
    return success();
  if (failed(evaluator.measure()))
    return failure();
  if (llvm::all_of(evaluator.getMeasurement().ordinary.outputs, std::mem_fn(&Distance::isEmpty)))
    return emitError(evaluator.runner.getLoc(plan.split.calibration.front()))
           << "the float model gives no finite value for this sample or the others, so nothing "
              "can be checked; give inputs like those that the model will meet";
  if (options.maxError) {
    attempt.withoutErrorLimit = buildModel(attempt.config);
    return limitError(evaluator, *options.maxError);
  }
  return options.isDynamic || options.blockBits ? success() : keepSensitiveLayersInFloat(evaluator);
}

static double getWorstByRow(const Evaluator &evaluator) {
  double worst = 0;
  for (unsigned output : evaluator.listOutputsToCheck())
    worst = std::max(worst, evaluator.getMeasurement().ordinary.outputs[output].getByRow());
  return worst;
}

/// The samples may have misled calibration if the error exceeds its limit, or if large inputs set
/// scales that round the small ones away. This then quantizes again as `--dynamic` would, and keeps
/// that model if it is clearly better. It costs far less speed than layers in float do.
static LogicalResult retryDynamically(std::unique_ptr<Attempt> &attempt, QuantizerOptions options,
                                      const SamplePlan &plan) {
  constexpr double kClearlyBetter = 0.7, kNotableByRow = 0.05;
  WorstError worst = findWorstError(attempt->evaluator, options);
  double byRow = getWorstByRow(attempt->evaluator);
  bool mayLoseSmallInputs = plan.mixesMagnitudes && byRow > kNotableByRow;
  if (std::exchange(options.isDynamic, true) || (!worst.exceedsLimit() && !mayLoseSmallInputs))
    return success();
  auto second =
      std::make_unique<Attempt>(attempt->config.function, plan.split, attempt->evaluator.runner);
  if (failed(findLayers(second->config, options)) ||
      failed(quantizeAndTune(*second, options, plan)))
    return failure();
  WorstError other = findWorstError(second->evaluator, options);
  if (worst.exceedsLimit()
          ? other.ratioToLimit < kClearlyBetter * worst.ratioToLimit
          : !other.exceedsLimit() && getWorstByRow(second->evaluator) < kClearlyBetter * byRow)
    attempt = std::move(second);
  return success();
}

FailureOr<QuantizedModel> qc::quantize(func::FuncOp function, const QuantizerOptions &options,
                                       ModelRunner &runner) {
  QuantizedModel result;
  SamplePlan plan;
  auto attempt = std::make_unique<Attempt>(function, plan.split, runner);
  if (failed(findLayers(attempt->config, options)))
    return failure();
  FailureOr<SamplePlan> planned = planSamples(attempt->config, options, runner, result);
  if (failed(planned))
    return failure();
  plan = std::move(*planned);
  attempt->config.hasTooFewSamples = !plan.isEnoughForRanges;
  if (failed(quantizeAndTune(*attempt, options, plan)))
    return failure();
  if (!plan.split.calibration.empty() &&
      (failed(retryDynamically(attempt, options, plan)) ||
       failed(enforceAccuracyLimits(attempt->evaluator, options))))
    return failure();

  for (auto [index, distance] :
       llvm::enumerate(attempt->evaluator.getMeasurement().heldOut.outputs))
    result.outputs.push_back({getOutputName(function, index), distance.get()});
  result.heldOutSamples = plan.split.heldOut.size();
  result.withoutErrorLimit = std::move(attempt->withoutErrorLimit);
  result.module = buildModel(attempt->config);
  for (const Layer &layer : attempt->config.layers) {
    if (!layer.isQuantized())
      result.floatLayers.push_back({getNodeName(layer.op), layer.reasonForFloat, layer.isInt16()});
    result.quantizedLayers += layer.isQuantized();
    result.perTokenLayers += layer.isQuantized() && layer.lhs && layer.lhs->isPerToken;
  }
  return result;
}
