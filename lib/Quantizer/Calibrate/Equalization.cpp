#include "Calibrate/Equalization.h"

#include "quantc/Interpreter/MappedFiles.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

/// Equalizing costs an instruction, so it is done only if some channel's gain, relative to the
/// median, lies outside these bounds. Within them, rounding keeps enough of every channel.
static constexpr double kStrongGain = 8, kWeakGain = 1.0 / 64;
/// The factor of a channel that no weight reads.
static constexpr double kLeastFactor = 1e-12;

/// For each channel, the sum of its squared weights. Each row counts `getShare(consumer, row)`
/// times.
static std::vector<double> sumSquares(const Activation &activation,
                                      function_ref<double(const Layer &, int64_t)> getShare) {
  std::vector<double> sums(activation.consumers.front()->weights->getShape().back());
  for (const Layer *consumer : activation.consumers) {
    for (int64_t row : llvm::seq(consumer->weights->getShape().front())) {
      double share = getShare(*consumer, row);
      forEachWeight(*consumer, row,
                    [&](double weight, int64_t at) { sums[at] += weight * weight * share; });
    }
  }
  return sums;
}

/// Returns each channel's gain, relative to the median one.
static std::vector<double> measureRelativeGains(const Activation &activation) {
  // Each row of weights has scales of its own, so all rows should count alike. A row's norm is
  // taken with the channels normalized, or one channel with large weights would decide it alone.
  std::vector<double> normalizers =
      sumSquares(activation, [](const Layer &, int64_t) { return 1.0; });
  for (double &factor : normalizers)
    factor = factor > 0 ? 1 / factor : 0;
  std::vector<double> gains = sumSquares(activation, [&](const Layer &consumer, int64_t row) {
    double size = 0;
    forEachWeight(consumer, row,
                  [&](double weight, int64_t at) { size += weight * weight * normalizers[at]; });
    return size > 0 ? 1 / size : 0;
  });
  auto read = llvm::filter_to_vector(gains, [](double gain) { return gain > 0; });
  llvm::sort(read);
  for (double &gain : gains)
    gain = read.empty() ? 1 : std::sqrt(gain / read[read.size() / 2]);
  return gains;
}

static bool canEqualize(const QuantConfig &config, const Activation &activation) {
  auto mixesAllChannels = [](const Layer *consumer) {
    auto conv = dyn_cast<ConvOp>(consumer->op);
    return !conv || conv.getGroups() == 1;
  };
  // An output layer that shares its weights with an embedding table would need its own copy.
  auto isTied = [&](const Layer *consumer) {
    return llvm::any_of(config.layers, [&](const Layer &table) {
      return isa<GatherOp>(table.op) && areSameWeights(*table.weights, *consumer->weights);
    });
  };
  return activation.isMultipliedByWeights() && !activation.hasWindowsAsTokens() &&
         llvm::all_of(activation.consumers, std::mem_fn(&Layer::isQuantized)) &&
         llvm::all_of(activation.consumers, mixesAllChannels) &&
         llvm::none_of(activation.consumers, isTied);
}

void quantizer::equalizeByWeights(const QuantConfig &config, Activation &activation) {
  if (!canEqualize(config, activation))
    return;
  std::vector<double> gains = measureRelativeGains(activation);
  releaseMappedPages();
  if (llvm::all_of(gains, [](double gain) { return gain >= kWeakGain && gain <= kStrongGain; }))
    return;
  for (double gain : gains)
    activation.smoothing.factors.push_back(static_cast<float>(std::max(gain, kLeastFactor)));
  activation.smoothing.offsets.resize(gains.size());
}
