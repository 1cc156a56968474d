// Says when a quantized model is far from float, and why that may be.

#include "Examiner.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

/// Real networks that were quantized well stay below these distances.
static constexpr double kFarInBytes = 0.2, kFarInBlocks = 0.5;
static constexpr size_t kSecondLookSamples = 8;

static StringRef findLikelyCause(const QuantizerOptions &options, bool fitsCalibration) {
  if (options.hasInt4Weights)
    return "4 bits are probably too few for this model; leave out --weights int4, or keep the most "
           "sensitive layers in float with --max-error";
  if (options.isDynamic)
    return "a few channels are probably far larger than the rest, which a scale for each token "
           "cannot help; leave out --dynamic";
  if (fitsCalibration)
    return "the samples that set the ranges are much nearer, so the ranges probably miss some "
           "inputs; calibrate on more samples, of every kind that the model will meet";
  if (options.ranges.kind != RangeRule::Kind::LeastError)
    return "the ranges probably do not suit the values; leave out --ranges and --percentile";
  return "some layers probably need more than 8 bits; --max-error keeps them in float, and "
         "`quantc compare` names them";
}

LogicalResult quantizer::warnIfFar(Examiner &examiner, const QuantizerOptions &options,
                                   const SampleSplit &samples, const OutputErrors &errors) {
  double limit = options.hasInt4Weights ? kFarInBlocks : kFarInBytes;
  SmallVector<unsigned> outputs = examiner.listTellingOutputs();
  if (llvm::none_of(outputs, [&](unsigned index) { return errors.outputs[index].get() > limit; }))
    return success();
  FailureOr<OutputErrors> known =
      examiner.measure(takeEvenly(samples.calibration, kSecondLookSamples));
  if (failed(known))
    return failure();

  std::optional<unsigned> worst;
  for (unsigned index : outputs) {
    const Distance &distance = errors.outputs[index];
    // A few small outputs may lie near zero by chance, which makes any error look large.
    bool isFar = distance.get() > limit &&
                 !(distance.getTypicalError() <= limit * known->outputs[index].getTypicalValue());
    if (isFar && (!worst || distance.get() > errors.outputs[*worst].get()))
      worst = index;
  }
  if (!worst)
    return success();
  func::FuncOp function = examiner.recipe.function;
  double distance = errors.outputs[*worst].get();
  emitWarning(UnknownLoc::get(function.getContext()))
      << llvm::formatv("output '{0}' is far from float, at a distance of {1:F2}: {2}",
                       getOutputName(function, *worst), distance,
                       examiner.isGradual(*worst)
                           ? findLikelyCause(options, 2 * known->outputs[*worst].get() < distance)
                           : "it holds integers or has a size that depends on values, so a "
                             "small error may do that; check the model on its task");
  return success();
}
