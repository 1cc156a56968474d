// Finds the layers that must stay in float for a limit on the error to hold.

#include "Examiner.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

LogicalResult quantizer::keepWorstInFloat(Examiner &examiner, ArrayRef<size_t> rankingSamples,
                                          function_ref<double(const Trial &)> getBlame,
                                          function_ref<bool()> isNear, StringRef reason) {
  std::vector<Trial> ranking = examiner.listTrials(1);
  if (failed(examiner.run(ranking, rankingSamples)))
    return failure();
  sortTrials(ranking, getBlame);
  auto keepFirst = [&](size_t count) {
    for (auto [rank, trial] : llvm::enumerate(ranking))
      examiner.recipe.layers[trial.layers.front()].reasonForFloat = rank < count ? reason : "";
  };
  // With every layer in float, the model is its own reference.
  size_t tooFew = 0, enough = ranking.size();
  while (enough - tooFew > 1) {
    size_t count = (tooFew + enough) / 2;
    keepFirst(count);
    if (failed(examiner.measure()))
      return failure();
    (isNear() ? enough : tooFew) = count;
  }
  keepFirst(enough);
  return examiner.measure();
}

LogicalResult quantizer::limitError(Examiner &examiner, double maxError) {
  auto isNear = [&] { return examiner.getMeasurement().heldOut.getWorst() <= maxError; };
  if (isNear())
    return success();
  return keepWorstInFloat(
      examiner, ArrayRef(examiner.samples.calibration).take_front(kRankingSamples),
      [](const Trial &trial) { return trial.errors.getWorst(); }, isNear, "--max-error");
}
