// Rounds each row of weights to a symmetric grid of its own.

#include "Recipe.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

static constexpr float kLargestByte = 127;
/// Keeps the product with an activation's scale in the normal range of float.
static constexpr float kMinScale = 1e-18F;

/// Spans each pair of neighbours too. Rounded, a pair then adds up to at most 128, so processors
/// that add two products in 16 bits need no guard against saturation.
static float chooseScale(ArrayRef<float> row, std::optional<size_t> pairStride) {
  float largest = 0;
  for (float weight : row)
    largest = std::max(largest, std::fabs(weight));
  for (size_t i = 0; pairStride && i + 1 < row.size(); i += *pairStride)
    largest = std::max(largest, std::fabs(row[i] + row[i + 1]));
  return std::max(largest / kLargestByte, kMinScale);
}

void quantizer::quantizeWeights(Layer &layer) {
  Builder types(layer.op);
  ArrayRef<int64_t> shape = layer.weights->getShape();
  Tensor bytes(types.getI8Type(), shape);
  Tensor scales(types.getF32Type(), shape.front()), correction(types.getF32Type(), shape.front());
  Migration migration = layer.lhs ? layer.lhs->migration : Migration();
  ArrayRef<Moments> channels = layer.lhs ? ArrayRef(layer.lhs->channels) : ArrayRef<Moments>();
  // Of each input channel: in the float model, and as the integers see it.
  std::vector<float> means, roundedMeans;
  for (int64_t channel : llvm::seq(llvm::size(channels))) {
    means.push_back(static_cast<float>(channels[channel].getMean()));
    const std::vector<Moments> &drift = layer.lhs->drift;
    bool isKnown = !drift.empty() && drift[channel].count > 0;
    roundedMeans.push_back(migration.apply(means.back(), channel) +
                           static_cast<float>(isKnown ? drift[channel].getMean() : 0));
  }
  std::optional<size_t> pairStride;
  if (layer.lhs)
    pairStride = shape.back() % 2 ? 1 : 2;

  char *nextByte = bytes.getMutableBytes().data();
  std::vector<float> migrated;
  for (int64_t row : llvm::seq(shape.front())) {
    migrated.clear();
    forEachWeight(layer, row, [&](float weight, int64_t channel) {
      migrated.push_back(migration.isIdentity() ? weight : weight / migration.factors[channel]);
    });
    float scale = chooseScale(migrated, pairStride);
    double lostMean = 0;
    const float *next = migrated.data();
    forEachWeight(layer, row, [&](float weight, int64_t channel) {
      float rounded = std::rint(*next++ / scale);
      *nextByte++ = static_cast<char>(static_cast<int8_t>(rounded));
      if (!means.empty())
        lostMean += weight * means[channel] - rounded * scale * roundedMeans[channel];
    });
    scales.setFloat(row, scale);
    correction.setFloat(row, static_cast<float>(lostMean));
  }
  layer.bytes = bytes.toAttr();
  layer.scales = scales.toAttr();
  if (!means.empty())
    layer.correction = correction.toAttr();
}
