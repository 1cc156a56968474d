#include "Tune/LayerTime.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

/// A depthwise layer uses each input in few multiply-adds, so each of those costs more.
static constexpr double kDepthwiseMultiplyAdd = 2;
/// To finish a result, to store and load an input, and to fetch a weight. The last two are bytes.
static constexpr double kResult = 48, kInput = 12, kWeight = 16;
/// A float is four times as wide, so it costs that much more to move and to multiply.
static constexpr double kFloatFactor = 4;
/// To scale an input by its token, it is stored as a float, and then read twice.
static constexpr double kScaledInput = 128;

LayerTime quantizer::estimateTime(const Layer &layer, const SymbolValues &sizes) {
  auto op = dyn_cast<ProductOpInterface>(layer.op);
  if (!op)
    return {};
  auto count = [&](const Dim &size) {
    return std::max(static_cast<double>(evaluateDim(size, sizes)), 1.0);
  };
  auto countElements = [&](Value value) { return count(product(getDims(value))); };
  double work = layer.countWork(sizes), results = work / count(op.getDepth());
  double stepsOfLoops = results / countElements(op.getResult());
  double inputs = stepsOfLoops * countElements(op.getLhs());
  // With few rows, the layer waits for its weights.
  double products = std::max(work * (layer.isDepthwise() ? kDepthwiseMultiplyAdd : 1),
                             countElements(op.getRhs()) * kWeight);
  double inBytes = products + inputs * kInput, finishing = results * kResult;
  double scaling = layer.lhs && layer.lhs->isPerToken
                       ? inputs * kScaledInput / static_cast<double>(layer.lhs->consumers.size())
                       : 0;
  return {inBytes + finishing, inBytes + finishing + scaling, inBytes * kFloatFactor + finishing};
}
