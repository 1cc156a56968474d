#include "Round/Int8Weights.h"

#include "Round/Codes.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

static constexpr float kLargestByte = 127;
/// Keeps the product with an activation's scale in the normal range of float.
static constexpr float kMinScale = 1e-18F;
static constexpr double kDamping = 0.01;

/// The scale also covers the sum of each pair of neighbours. A rounded pair then adds up to at most
/// 128, so processors that add two products in 16 bits need no guard against saturation. This costs
/// at most one bit of precision. It cannot depend on the target, since one quantized model must
/// give the same bits on all of them.
static float chooseScale(ArrayRef<float> row, std::optional<int64_t> pairStride) {
  float largest = 0;
  for (float weight : row)
    largest = std::max(largest, std::fabs(weight));
  for (size_t i = 0; pairStride && i + 1 < row.size(); i += *pairStride)
    largest = std::max(largest, std::fabs(row[i] + row[i + 1]));
  return std::max(largest / kLargestByte, kMinScale);
}

/// Returns, for each output channel, its mean in the float model minus its mean once quantized.
static Tensor computeBiasCorrection(const Layer &layer, const Tensor &codes,
                                    ArrayRef<float> scales) {
  const Activation &input = *layer.lhs;
  std::vector<double> means, roundedMeans;
  for (int64_t channel : llvm::seq(llvm::size(input.channels))) {
    means.push_back(input.channels[channel].getMean());
    roundedMeans.push_back(input.smoothing.apply(static_cast<float>(means.back()), channel) +
                           (input.roundingBias.empty() ? 0 : input.roundingBias[channel]));
  }
  Tensor lost(Builder(layer.op).getF32Type(), llvm::size(scales));
  const auto *code = reinterpret_cast<const int8_t *>(codes.getBytes().data());
  for (int64_t row : llvm::seq(lost.size())) {
    double exact = 0, rounded = 0;
    forEachWeight(layer, row, [&](float weight, int64_t channel) {
      exact += weight * means[channel];
      rounded += *code++ * roundedMeans[channel];
    });
    lost.setFloat(row, static_cast<float>(exact - rounded * scales[row]));
  }
  return lost;
}

static void roundLayer(Layer &layer, bool correctsBias) {
  Type f32 = Builder(layer.op).getF32Type();
  ArrayRef<int64_t> shape = layer.weights->getShape();
  int64_t depth = layer.weights->size() / shape.front();
  WeightGrid grid = {-kLargestByte, kLargestByte, depth};
  // No kernel adds the products of a depthwise layer in pairs.
  if (layer.lhs && !layer.isDepthwise())
    grid.pairStride = shape.back() % 2 ? 1 : 2;

  Tensor smoothed = getSmoothedWeights(layer, 0, shape.front()), scales(f32, shape.front());
  std::vector<float> values(depth);
  for (int64_t row : llvm::seq(shape.front())) {
    for (int64_t i : llvm::seq(depth))
      values[i] = smoothed.getFloat(row * depth + i);
    scales.setFloat(row, grid.scales.emplace_back(chooseScale(values, grid.pairStride)));
  }

  Tensor codes = chooseCodes(smoothed, grid, layer.statistics.get(), kDamping);
  layer.bytes = codes.toAttr();
  layer.scales = scales.toAttr();
  if (correctsBias && layer.lhs && !layer.lhs->channels.empty())
    layer.correction = computeBiasCorrection(layer, codes, grid.scales).toAttr();
}

LogicalResult quantizer::roundToInt8(QuantConfig &config, ModelRunner &runner) {
  // Without calibration, the products that share their weights can share their bytes.
  DenseMap<Value, const Layer *> firstConsumers;
  return runner.forEachStep("rounding weights", "layer", config.layers.size(), [&](size_t i) {
    Layer &layer = config.layers[i];
    const Layer *first = &layer;
    if (layer.isQuantized() && isa<DenseOp>(layer.op) && layer.weights &&
        layer.lhs->channels.empty() && layer.lhs->smoothing.isIdentity())
      first = firstConsumers.try_emplace(layer.op->getOperand(1), &layer).first->second;
    if (first != &layer)
      std::tie(layer.bytes, layer.scales) = std::pair(first->bytes, first->scales);
    else if (layer.isQuantized() && layer.weights)
      roundLayer(layer, /*correctsBias=*/!config.hasTooFewSamples);
    layer.statistics = nullptr;
    return success();
  });
}
