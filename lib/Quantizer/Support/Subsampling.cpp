#include "Support/Subsampling.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

SmallVector<size_t> quantizer::takeEvenly(ArrayRef<size_t> samples, size_t count) {
  count = std::min(count, samples.size());
  return llvm::map_to_vector(llvm::seq(count),
                             [&](size_t i) { return samples[i * samples.size() / count]; });
}

size_t quantizer::countRunsInBudget(double budget, double work, size_t least, size_t most) {
  double runs = std::min(budget / std::max(work, 1.0), static_cast<double>(most));
  return std::max(least, static_cast<size_t>(runs));
}
