// The order of the quantizer's stages.

#include "Examiner.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

/// One in this many samples is held out: to report the error, or to check a limit on it.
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

/// Those of the sample with the most elements, so that no estimate of work is too low.
static LogicalResult findSizes(Recipe &recipe, ArrayRef<size_t> samples, Workbench &workbench) {
  recipe.sizes = guessSizes(recipe.function);
  int64_t most = -1;
  return workbench.forEachSample("reading", samples, [&](ArrayRef<Tensor> inputs) {
    int64_t elements = llvm::sum_of(llvm::map_range(inputs, std::mem_fn(&Tensor::size)));
    if (elements > most)
      for (const auto &[name, size] : llvm::cantFail(checkInputs(recipe.function, inputs)))
        recipe.sizes[name] = size;
    most = std::max(most, elements);
    return success();
  });
}

namespace {

/// What each sample is used for.
struct SamplePlan {
  SampleSplit split;
  /// Min-max ranges span these too.
  SmallVector<size_t> spannedToo = {};
  bool showsRanges = true, mixesMagnitudes = false;
};

/// A recipe, and the measurements of its model.
struct Attempt {
  Attempt(func::FuncOp function, const SampleSplit &samples, Workbench &workbench)
      : recipe{function}, examiner(recipe, samples, workbench) {}

  Recipe recipe;
  Examiner examiner;
  OwningOpRef<ModuleOp> withoutErrorLimit;
};

} // namespace

static FailureOr<SamplePlan> planSamples(const Recipe &recipe, const QuantizerOptions &options,
                                         Workbench &workbench, QuantizedModel &result) {
  if (workbench.listSamples().empty())
    return SamplePlan();
  Location loc = UnknownLoc::get(recipe.function->getContext());
  FailureOr<Variety> variety = measureVariety(workbench);
  if (failed(variety))
    return failure();
  // Nothing follows the samples of a dynamic model, so none can mislead it.
  FailureOr<Screening> screening = Screening{variety->different};
  if (!options.isDynamic && (!options.maxError || variety->different.size() > 1)) {
    if (failed(checkVariety(*variety, options, loc, workbench)))
      return failure();
    screening = screenSamples(recipe, variety->different, workbench);
  }
  if (failed(screening))
    return failure();
  SamplePlan plan = {split(screening->kept, options.maxError.has_value())};
  if (options.maxError && plan.split.heldOut.empty())
    return emitError(loc) << "--max-error needs at least two samples that differ and are not "
                             "constant, since it holds some out";
  plan.split.leftOut = screening->unusual;
  plan.split.leftOut.append(screening->wild);
  plan.showsRanges = variety->showsRanges();
  plan.mixesMagnitudes = screening->mixesMagnitudes;

  if (options.ranges.kind == RangeRule::Kind::MinMax) {
    plan.spannedToo = screening->unusual;
    if (!options.maxError)
      plan.spannedToo.append(plan.split.heldOut);
  } else {
    for (size_t sample : screening->unusual)
      result.unusualSamples.push_back(getNodeName(workbench.getLoc(sample)));
  }
  return plan;
}

static LogicalResult roundLayers(Recipe &recipe, const QuantizerOptions &options,
                                 const SamplePlan &plan, Workbench &workbench) {
  ArrayRef<size_t> samples = plan.split.calibration;
  if (!samples.empty() && failed(findSizes(recipe, samples, workbench)))
    return failure();
  bool learns = !samples.empty() && !options.isDynamic;
  if (options.hasInt4Weights) {
    if (!learns || recipe.distrustsRanges)
      for (Activation &activation : recipe.activations)
        balanceByWeights(recipe, activation);
    if (learns && failed(gatherStatistics(recipe, samples, workbench)))
      return failure();
    return roundToBlocks(recipe, workbench);
  }
  if (learns && failed(calibrate(recipe, options.ranges, samples, plan.spannedToo, workbench)))
    return failure();
  scaleUnseenPerToken(recipe, /*areMeasured=*/options.isDynamic && !samples.empty());
  return roundToBytes(recipe, workbench);
}

/// Rounds the layers, measures the result, and keeps layers in float as the options ask.
static LogicalResult carryOut(Attempt &attempt, const QuantizerOptions &options,
                              const SamplePlan &plan) {
  Examiner &examiner = attempt.examiner;
  if (failed(roundLayers(attempt.recipe, options, plan, examiner.workbench)))
    return failure();
  if (plan.split.calibration.empty())
    return success();
  if (failed(examiner.measure()))
    return failure();
  if (llvm::all_of(examiner.getMeasurement().ordinary.outputs, std::mem_fn(&Distance::isEmpty)))
    return emitError(examiner.workbench.getLoc(plan.split.calibration.front()))
           << "the float model gives no finite value for this sample or the others, so nothing "
              "can be checked; give inputs like those that the model will meet";
  if (options.maxError) {
    attempt.withoutErrorLimit = buildModel(attempt.recipe);
    return limitError(examiner, *options.maxError);
  }
  return options.isDynamic || options.hasInt4Weights ? success() : widenWherePaying(examiner);
}

static double getWorstByRow(const Examiner &examiner) {
  double worst = 0;
  for (unsigned output : examiner.listTellingOutputs())
    worst = std::max(worst, examiner.getMeasurement().ordinary.outputs[output].getByRow());
  return worst;
}

/// The samples may have misled calibration, if the model is ruined or if the largest inputs have
/// crowded out the others. A second attempt then learns nothing from them, and is kept if it is
/// clearly nearer. That costs far less speed than layers in float do.
static LogicalResult retryDynamically(std::unique_ptr<Attempt> &attempt, QuantizerOptions options,
                                      const SamplePlan &plan) {
  constexpr double kClearlyNearer = 0.7, kNotableByRow = 0.05;
  Damage damage = assessDamage(attempt->examiner, options);
  double byRow = getWorstByRow(attempt->examiner);
  bool mayCrowdOut = plan.mixesMagnitudes && byRow > kNotableByRow;
  if (std::exchange(options.isDynamic, true) || (!damage.isRuin() && !mayCrowdOut))
    return success();
  auto second =
      std::make_unique<Attempt>(attempt->recipe.function, plan.split, attempt->examiner.workbench);
  if (failed(findLayers(second->recipe, options)) || failed(carryOut(*second, options, plan)))
    return failure();
  Damage other = assessDamage(second->examiner, options);
  if (damage.isRuin() ? other.severity < kClearlyNearer * damage.severity
                      : !other.isRuin() && getWorstByRow(second->examiner) < kClearlyNearer * byRow)
    attempt = std::move(second);
  return success();
}

FailureOr<QuantizedModel> qc::quantize(func::FuncOp function, const QuantizerOptions &options,
                                       Workbench &workbench) {
  QuantizedModel result;
  SamplePlan plan;
  auto attempt = std::make_unique<Attempt>(function, plan.split, workbench);
  if (failed(findLayers(attempt->recipe, options)))
    return failure();
  FailureOr<SamplePlan> planned = planSamples(attempt->recipe, options, workbench, result);
  if (failed(planned))
    return failure();
  plan = std::move(*planned);
  attempt->recipe.distrustsRanges = !plan.showsRanges;
  if (failed(carryOut(*attempt, options, plan)))
    return failure();
  if (!plan.split.calibration.empty() && (failed(retryDynamically(attempt, options, plan)) ||
                                          failed(repairDamage(attempt->examiner, options))))
    return failure();

  for (auto [index, distance] : llvm::enumerate(attempt->examiner.getMeasurement().heldOut.outputs))
    result.outputs.push_back({getOutputName(function, index), distance.get()});
  result.heldOutSamples = plan.split.heldOut.size();
  result.withoutErrorLimit = std::move(attempt->withoutErrorLimit);
  result.module = buildModel(attempt->recipe);
  for (const Layer &layer : attempt->recipe.layers) {
    if (!layer.isQuantized())
      result.floatLayers.push_back({getNodeName(layer.op), layer.reasonForFloat});
    result.quantizedLayers += layer.isQuantized();
    result.perTokenLayers += layer.isQuantized() && layer.lhs && layer.lhs->isPerToken;
  }
  return result;
}
