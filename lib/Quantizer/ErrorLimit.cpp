// Finds the layers that must stay in float for a limit on the error to hold.

#include "Examiner.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

static constexpr size_t kRankingSamples = 4;

LogicalResult quantizer::limitError(Examiner &examiner, double maxError, const SampleSplit &samples,
                                    OutputErrors &errors) {
  if (errors.getWorst() <= maxError)
    return success();
  std::vector<Trial> ranking = examiner.listTrials(1);
  if (failed(examiner.run(ranking, ArrayRef(samples.calibration).take_front(kRankingSamples))))
    return failure();
  sortTrials(ranking, [](const Trial &trial) { return trial.errors.getWorst(); });
  auto keepFirst = [&](size_t count) {
    for (auto [rank, trial] : llvm::enumerate(ranking))
      examiner.recipe.layers[trial.layers.front()].reasonForFloat =
          rank < count ? "--max-error" : "";
  };
  // With every layer in float, the model is its own reference.
  size_t tooFew = 0, enough = ranking.size();
  llvm::fill(errors.outputs, Distance());
  while (enough - tooFew > 1) {
    size_t count = (tooFew + enough) / 2;
    keepFirst(count);
    FailureOr<OutputErrors> tried = examiner.measure(samples.heldOut);
    if (failed(tried))
      return failure();
    if (tried->getWorst() <= maxError)
      std::tie(enough, errors) = std::pair(count, *tried);
    else
      tooFew = count;
  }
  keepFirst(enough);
  return success();
}
