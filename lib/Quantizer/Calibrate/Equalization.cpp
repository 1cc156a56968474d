// Evens out a layer's input channels by its weights alone, for where no sample shows their sizes.
//
// A feature in thousands meets weights in thousandths. One scale for each token would round the
// other features to zero. After each channel is multiplied by how strongly the weights read it, the
// largest value of a token is also the one that counts most for the results.

#include "Recipe.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

/// Balancing costs an instruction, so a channel must be read this much more strongly, or more
/// weakly, than the median one. Within these bounds, rounding leaves enough of the other channels.
static constexpr double kStrongGain = 8, kWeakGain = 1.0 / 64;
/// The factor of a channel that no weight reads.
static constexpr double kLeastFactor = 1e-12;

/// For each channel, the sum of its squared weights. Each row counts `getShare(reader, row)` times.
static std::vector<double> sumSquares(const Activation &activation,
                                      function_ref<double(const Layer &, int64_t)> getShare) {
  std::vector<double> sums(activation.readers.front()->weights->getShape().back());
  for (const Layer *reader : activation.readers) {
    for (int64_t row : llvm::seq(reader->weights->getShape().front())) {
      double share = getShare(*reader, row);
      forEachWeight(*reader, row,
                    [&](double weight, int64_t at) { sums[at] += weight * weight * share; });
    }
  }
  return sums;
}

/// How strongly each channel is read, relative to the median one.
static std::vector<double> measureRelativeGains(const Activation &activation) {
  // Each row of weights has scales of its own, so all should count alike. A row's size is measured
  // with the channels evened out, or one strong channel alone would decide it.
  std::vector<double> evening = sumSquares(activation, [](const Layer &, int64_t) { return 1.0; });
  for (double &factor : evening)
    factor = factor > 0 ? 1 / factor : 0;
  std::vector<double> gains = sumSquares(activation, [&](const Layer &reader, int64_t row) {
    double size = 0;
    forEachWeight(reader, row,
                  [&](double weight, int64_t at) { size += weight * weight * evening[at]; });
    return size > 0 ? 1 / size : 0;
  });
  auto read = llvm::filter_to_vector(gains, [](double gain) { return gain > 0; });
  llvm::sort(read);
  for (double &gain : gains)
    gain = read.empty() ? 1 : std::sqrt(gain / read[read.size() / 2]);
  return gains;
}

static bool canBalance(const Recipe &recipe, const Activation &activation) {
  auto mixesAllChannels = [](const Layer *reader) {
    auto conv = dyn_cast<ConvOp>(reader->op);
    return !conv || conv.getGroups() == 1;
  };
  // An output layer that is tied to a table would have to be stored apart from it.
  auto isTied = [&](const Layer *reader) {
    return llvm::any_of(recipe.layers, [&](const Layer &table) {
      return isa<GatherOp>(table.op) && table.weights->getBytes() == reader->weights->getBytes();
    });
  };
  return activation.meetsWeights() && !activation.hasWindowsAsTokens() &&
         llvm::all_of(activation.readers, std::mem_fn(&Layer::isQuantized)) &&
         llvm::all_of(activation.readers, mixesAllChannels) &&
         llvm::none_of(activation.readers, isTied);
}

void quantizer::balanceByWeights(const Recipe &recipe, Activation &activation) {
  if (!canBalance(recipe, activation))
    return;
  std::vector<double> gains = measureRelativeGains(activation);
  if (llvm::all_of(gains, [](double gain) { return gain >= kWeakGain && gain <= kStrongGain; }))
    return;
  for (double gain : gains)
    activation.migration.factors.push_back(static_cast<float>(std::max(gain, kLeastFactor)));
  activation.migration.offsets.resize(gains.size());
}
