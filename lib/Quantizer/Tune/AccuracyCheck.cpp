#include "Tune/AccuracyCheck.h"

#include "Tune/ErrorLimit.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

/// Real networks that were quantized well stay below these distances.
static constexpr double kInt8Limit = 0.2, kInt4Limit = 0.5;
/// The limit is this many times higher for a single sample, and for the centered distance.
static constexpr double kLooseLimitFactor = 2.5;
/// Layers go to float until the error is this share of its limit. The margin is needed because they
/// are chosen on the same samples that check them.
static constexpr double kTargetRatio = 0.5;
static constexpr StringLiteral kRuinous = "the outputs would be far from float";

static double getLimit(const QuantizerOptions &options) {
  return std::max(options.blockBits == 4 ? kInt4Limit : kInt8Limit, options.maxError.value_or(0));
}

/// The error of an output that is not continuous, such as labels. A few near ties flip by chance,
/// so it is large only if many elements changed.
static double getDiscreteDistance(const Distance &distance) {
  double chance = 0.5 / std::sqrt(std::max(distance.getCount(), 1.0));
  return std::min(distance.get(), distance.getChangedShare() - chance);
}

WorstError quantizer::findWorstError(const Evaluator &evaluator, const QuantizerOptions &options) {
  const Measurement &measured = evaluator.getMeasurement();
  double limit = getLimit(options);
  WorstError worst;
  for (unsigned output : evaluator.listOutputsToCheck()) {
    auto consider = [&](double distance, double allowed, std::optional<size_t> sample = {}) {
      if (distance / allowed > worst.ratioToLimit)
        worst = {distance / allowed, distance, output, sample};
    };
    const Distance &all = measured.ordinary.outputs[output];
    if (!evaluator.isContinuous(output)) {
      consider(getDiscreteDistance(all), limit);
      continue;
    }
    consider(all.get(), limit);
    consider(all.getCentered(), kLooseLimitFactor * limit);
    consider(measured.heldOut.outputs[output].getWithFloorFrom(all), limit);
    for (const auto &[sample, errors] : measured.bySample) {
      // An outlier is the only evidence for inputs of its kind, so it gets the strict limit.
      bool isLeftOut = llvm::is_contained(evaluator.samples.leftOut, sample);
      consider(errors.outputs[output].getWithFloorFrom(all),
               isLeftOut ? limit : kLooseLimitFactor * limit, sample);
    }
  }
  return worst;
}

static StringRef findAdvice(const Evaluator &evaluator, const QuantizerOptions &options,
                            const WorstError &worst) {
  if (!evaluator.isContinuous(worst.output))
    return "the output holds integers or has a size that depends on values; if such changes are "
           "acceptable, allow them with --max-error";
  if (options.blockBits == 4)
    return "leave out --weights int4, or compile the model in float";
  if (options.isDynamic)
    return "leave out --dynamic, or compile the model in float";
  return worst.sample ? "remove that sample if it is wrong, or compile the model in float"
                      : "compile the model in float";
}

/// A layer that ruins a model in int8, as by cancelling large terms, may harm it in int16 too. If
/// such layers cause most of the error that is left, they go to float.
static LogicalResult dropHarmfulInt16(Evaluator &evaluator, const QuantizerOptions &options) {
  constexpr double kClearlyBetter = 0.7;
  auto ruinous =
      llvm::filter_to_vector(llvm::make_pointer_range(evaluator.config.layers), [](Layer *layer) {
        return layer->isInt16() && layer->reasonForFloat == kRuinous;
      });
  if (ruinous.empty())
    return success();
  auto measureWith = [&](bool usesInt16) {
    for (Layer *layer : ruinous)
      layer->mayUseInt16 = usesInt16;
    return evaluator.measure();
  };
  double inInt16 = findWorstError(evaluator, options).ratioToLimit;
  if (failed(measureWith(false)))
    return failure();
  return findWorstError(evaluator, options).ratioToLimit < kClearlyBetter * inInt16
             ? success()
             : measureWith(true);
}

LogicalResult quantizer::enforceAccuracyLimits(Evaluator &evaluator,
                                               const QuantizerOptions &options) {
  WorstError worst = findWorstError(evaluator, options);
  if (!worst.exceedsLimit())
    return success();
  // Rank the layers on samples that include the one with the worst error.
  SmallVector<size_t> rankingSamples = takeEvenly(evaluator.samples.heldOut, kRankingSamples / 2);
  rankingSamples.append(takeEvenly(evaluator.samples.calibration, kRankingSamples / 2));
  if (worst.sample && !llvm::is_contained(rankingSamples, *worst.sample))
    rankingSamples.push_back(*worst.sample);
  auto getSensitivity = [&, outputs = evaluator.listOutputsToCheck()](const Trial &trial) {
    double sensitivity = 0;
    for (unsigned output : outputs)
      sensitivity = std::max(sensitivity, trial.errors.outputs[output].get());
    return sensitivity;
  };
  auto isWellWithinLimits = [&] {
    return findWorstError(evaluator, options).ratioToLimit <= kTargetRatio;
  };
  if (failed(keepWorstInFloat(evaluator, rankingSamples, getSensitivity, isWellWithinLimits,
                              kRuinous)))
    return failure();
  if (llvm::any_of(evaluator.config.layers, std::mem_fn(&Layer::isQuantized)))
    return dropHarmfulInt16(evaluator, options);

  func::FuncOp function = evaluator.config.function;
  return emitError(worst.sample ? evaluator.runner.getLoc(*worst.sample)
                                : UnknownLoc::get(function.getContext()))
         << llvm::formatv("output '{0}' is far from float, at a distance of {1:F2}, and comes near "
                          "only with every layer in float; {2}",
                          getOutputName(function, worst.output), worst.distance,
                          findAdvice(evaluator, options, worst));
}
