// Tells whether a measured model is ruined, and keeps layers in float until it is not.

#include "Examiner.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

/// Real networks that were quantized well stay below these distances.
static constexpr double kFarInBytes = 0.2, kFarInBlocks = 0.5;
/// A single sample may be this many times as far, and so may an output relative to its spread.
static constexpr double kLeeway = 2.5;
/// A repair goes on to this share of the limit, since it is fitted to the very samples that judge
/// it.
static constexpr double kRepairedSeverity = 0.5;

static double getLimit(const QuantizerOptions &options) {
  return std::max(options.hasInt4Weights ? kFarInBlocks : kFarInBytes,
                  options.maxError.value_or(0));
}

/// A label is either right or far off, and a few near ties tip by chance. So it takes many changed
/// elements to ruin such an output.
static double getAbruptDistance(const Distance &distance) {
  double chance = 0.5 / std::sqrt(std::max(distance.getCount(), 1.0));
  return std::min(distance.get(), distance.getChangedShare() - chance);
}

Damage quantizer::assessDamage(const Examiner &examiner, const QuantizerOptions &options) {
  const Measurement &measured = examiner.getMeasurement();
  double limit = getLimit(options);
  Damage worst;
  for (unsigned output : examiner.listTellingOutputs()) {
    auto consider = [&](double distance, double allowed, std::optional<size_t> sample = {}) {
      if (distance / allowed > worst.severity)
        worst = {distance / allowed, distance, output, sample};
    };
    const Distance &all = measured.ordinary.outputs[output];
    if (!examiner.isGradual(output)) {
      consider(getAbruptDistance(all), limit);
      continue;
    }
    consider(all.get(), limit);
    consider(all.getCentered(), kLeeway * limit);
    consider(measured.heldOut.outputs[output].getBeside(all), limit);
    for (const auto &[sample, errors] : measured.bySample) {
      // A sample that set no range stands alone for all inputs of its kind.
      bool isLeftOut = llvm::is_contained(examiner.samples.leftOut, sample);
      consider(errors.outputs[output].getBeside(all), isLeftOut ? limit : kLeeway * limit, sample);
    }
  }
  return worst;
}

static StringRef findAdvice(const Examiner &examiner, const QuantizerOptions &options,
                            const Damage &damage) {
  if (!examiner.isGradual(damage.output))
    return "the output holds integers or has a size that depends on values; if such changes are "
           "acceptable, allow them with --max-error";
  if (options.hasInt4Weights)
    return "leave out --weights int4, or compile the model in float";
  if (options.isDynamic)
    return "leave out --dynamic, or compile the model in float";
  return damage.sample ? "remove that sample if it is wrong, or compile the model in float"
                       : "compile the model in float";
}

LogicalResult quantizer::repairDamage(Examiner &examiner, const QuantizerOptions &options) {
  Damage damage = assessDamage(examiner, options);
  if (!damage.isRuin())
    return success();
  // Where the damage was seen, the layers that cause it show.
  SmallVector<size_t> telling = takeEvenly(examiner.samples.heldOut, kRankingSamples / 2);
  telling.append(takeEvenly(examiner.samples.calibration, kRankingSamples / 2));
  if (damage.sample && !llvm::is_contained(telling, *damage.sample))
    telling.push_back(*damage.sample);
  auto getBlame = [&, outputs = examiner.listTellingOutputs()](const Trial &trial) {
    double blame = 0;
    for (unsigned output : outputs)
      blame = std::max(blame, trial.errors.outputs[output].get());
    return blame;
  };
  auto isRepaired = [&] { return assessDamage(examiner, options).severity <= kRepairedSeverity; };
  if (failed(keepWorstInFloat(examiner, telling, getBlame, isRepaired,
                              "the outputs would be far from float")))
    return failure();
  if (llvm::any_of(examiner.recipe.layers, std::mem_fn(&Layer::isQuantized)))
    return success();

  func::FuncOp function = examiner.recipe.function;
  return emitError(damage.sample ? examiner.workbench.getLoc(*damage.sample)
                                 : UnknownLoc::get(function.getContext()))
         << llvm::formatv("output '{0}' is far from float, at a distance of {1:F2}, and comes near "
                          "only with every layer in float; {2}",
                          getOutputName(function, damage.output), damage.distance,
                          findAdvice(examiner, options, damage));
}
