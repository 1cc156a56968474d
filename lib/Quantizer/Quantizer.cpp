// The order of the quantizer's stages.

#include "Recipe.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

/// One in this many samples is held out to check a limit on the error.
static constexpr size_t kHoldOutEvery = 4;

FailureOr<QuantizedModel> qc::quantize(func::FuncOp function, const QuantizerOptions &options,
                                       Workbench &workbench) {
  Recipe recipe = {function};
  if (failed(findLayers(recipe, options)))
    return failure();

  SmallVector<size_t> samples, heldOut;
  for (size_t sample : workbench.listSamples())
    (options.maxError && sample % kHoldOutEvery == 1 ? heldOut : samples).push_back(sample);
  if (options.maxError && heldOut.empty())
    return emitError(UnknownLoc::get(function.getContext()))
           << "--max-error needs at least two samples, since it holds some out";

  if (options.isDynamic) {
    for (Activation &activation : recipe.activations)
      activation.isPerToken = true;
  } else if (failed(calibrate(recipe, options.ranges, samples, workbench))) {
    return failure();
  }
  for (Layer &layer : recipe.layers)
    if (layer.isInt8() && layer.weights)
      quantizeWeights(layer);

  QuantizedModel result;
  if (options.maxError) {
    result.withoutErrorLimit = buildModel(recipe);
    result.heldOutError = limitError(recipe, *options.maxError, samples, heldOut, workbench);
    if (!result.heldOutError)
      return failure();
  }
  result.module = buildModel(recipe);
  for (const Layer &layer : recipe.layers) {
    if (!layer.isInt8())
      result.floatLayers.push_back({getNodeName(layer.op), layer.reasonForFloat});
    result.int8Layers += layer.isInt8();
    result.perTokenLayers += layer.isInt8() && layer.lhs && layer.lhs->isPerToken;
  }
  return result;
}
