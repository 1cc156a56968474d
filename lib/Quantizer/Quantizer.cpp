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

static FailureOr<SampleSplit> learnFromSamples(Recipe &recipe, const QuantizerOptions &options,
                                               Workbench &workbench, QuantizedModel &result) {
  auto refuseLimit = [&] {
    return emitError(UnknownLoc::get(recipe.function.getContext()))
           << "--max-error needs at least two samples, since it holds some out";
  };
  if (options.maxError && workbench.listSamples().size() < 2)
    return refuseLimit();
  // Nothing follows the samples of a dynamic model, so none can mislead it.
  FailureOr<Screening> screening =
      options.isDynamic ? Screening{workbench.listSamples(), {}} : screenSamples(recipe, workbench);
  if (failed(screening))
    return failure();
  SampleSplit samples = split(screening->kept, options.maxError.has_value());
  if (options.maxError && samples.heldOut.empty())
    return refuseLimit();

  SmallVector<size_t> spannedToo;
  if (options.ranges.kind == RangeRule::Kind::MinMax) {
    spannedToo = screening->unusual;
    if (!options.maxError)
      spannedToo.append(samples.heldOut);
  } else {
    for (size_t sample : screening->unusual)
      result.unusualSamples.push_back(getNodeName(workbench.getLoc(sample)));
  }
  if (options.isDynamic)
    return samples;
  if (failed(findSizes(recipe, samples.calibration, workbench)) ||
      failed(options.hasInt4Weights
                 ? gatherStatistics(recipe, samples.calibration, workbench)
                 : calibrate(recipe, options.ranges, samples.calibration, spannedToo, workbench)))
    return failure();
  return samples;
}

/// Measures the recipe, and keeps layers in float as the options ask.
static LogicalResult examine(Recipe &recipe, const QuantizerOptions &options, SampleSplit samples,
                             Workbench &workbench, QuantizedModel &result) {
  result.heldOutSamples = samples.heldOut.size();
  if (samples.heldOut.empty())
    samples.heldOut = samples.calibration;
  Examiner examiner(recipe, workbench);
  FailureOr<OutputErrors> errors = examiner.measure(samples.heldOut);
  if (failed(errors))
    return failure();
  if (options.maxError) {
    result.withoutErrorLimit = buildModel(recipe);
    if (failed(limitError(examiner, *options.maxError, samples, *errors)))
      return failure();
  } else if ((!options.isDynamic && !options.hasInt4Weights &&
              failed(widenWherePaying(examiner, samples, *errors))) ||
             failed(warnIfFar(examiner, options, samples, *errors))) {
    return failure();
  }
  for (auto [index, distance] : llvm::enumerate(errors->outputs))
    result.outputs.push_back({getOutputName(recipe.function, index), distance.get()});
  return success();
}

FailureOr<QuantizedModel> qc::quantize(func::FuncOp function, const QuantizerOptions &options,
                                       Workbench &workbench) {
  Recipe recipe = {function};
  if (failed(findLayers(recipe, options)))
    return failure();
  QuantizedModel result;
  FailureOr<SampleSplit> samples = SampleSplit();
  if (!workbench.listSamples().empty())
    samples = learnFromSamples(recipe, options, workbench, result);
  if (failed(samples))
    return failure();
  if (!options.hasInt4Weights)
    scaleUnseenPerToken(recipe);
  if (failed((options.hasInt4Weights ? roundToBlocks : roundToBytes)(recipe, workbench)) ||
      (!samples->calibration.empty() &&
       failed(examine(recipe, options, *samples, workbench, result))))
    return failure();

  result.module = buildModel(recipe);
  for (const Layer &layer : recipe.layers) {
    if (!layer.isQuantized())
      result.floatLayers.push_back({getNodeName(layer.op), layer.reasonForFloat});
    result.quantizedLayers += layer.isQuantized();
    result.perTokenLayers += layer.isQuantized() && layer.lhs && layer.lhs->isPerToken;
  }
  return result;
}
