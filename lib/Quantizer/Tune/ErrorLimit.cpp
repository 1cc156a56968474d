#include "Tune/ErrorLimit.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

LogicalResult quantizer::keepWorstInFloat(Evaluator &evaluator, ArrayRef<size_t> rankingSamples,
                                          function_ref<double(const Trial &)> getSensitivity,
                                          function_ref<bool()> isAccurate, StringRef reason) {
  std::vector<Trial> ranking = evaluator.listTrials(1);
  if (failed(evaluator.run(ranking, rankingSamples)))
    return failure();
  sortTrials(ranking, getSensitivity);
  auto keepFirst = [&](size_t count) {
    for (auto [rank, trial] : llvm::enumerate(ranking))
      evaluator.config.layers[trial.layers.front()].reasonForFloat = rank < count ? reason : "";
  };
  auto bisect = [&] {
    size_t tooFew = 0, enough = ranking.size();
    while (enough - tooFew > 1) {
      size_t count = (tooFew + enough) / 2;
      keepFirst(count);
      if (failed(evaluator.measure()))
        return failure();
      (isAccurate() ? enough : tooFew) = count;
    }
    keepFirst(enough);
    return evaluator.measure();
  };
  if (failed(bisect()))
    return failure();
  if (isAccurate() || llvm::none_of(evaluator.config.layers, std::mem_fn(&Layer::isInt16)))
    return success();
  // Even int16 is too coarse. With every layer in float, the model is its own reference.
  for (Layer &layer : evaluator.config.layers)
    layer.mayUseInt16 = false;
  return bisect();
}

LogicalResult quantizer::limitError(Evaluator &evaluator, double maxError) {
  auto isAccurate = [&] { return evaluator.getMeasurement().heldOut.getWorst() <= maxError; };
  if (isAccurate())
    return success();
  return keepWorstInFloat(
      evaluator, ArrayRef(evaluator.samples.calibration).take_front(kRankingSamples),
      [](const Trial &trial) { return trial.errors.getWorst(); }, isAccurate, "--max-error");
}
