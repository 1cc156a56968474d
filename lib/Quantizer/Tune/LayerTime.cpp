#include "Tune/LayerTime.h"

#include "quantc/Analysis/CostModel.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

/// A quantized model must not depend on the host, or on the targets that it is later compiled for.
/// So these rates are fixed. They are those of a core with VNNI, where float costs the most.
static constexpr Rates kReferenceRates = {
    /*unitsPerCycle=*/128, /*floatFactor=*/4,
    /*depthwiseFactor=*/2, /*weightByte=*/16,
    /*inputByte=*/12,      /*operandLoad=*/2, /*pointwiseOp=*/8};
/// The pointwise ops of a usual epilogue, for each result.
static constexpr double kEpilogueOps = 6;
/// Scaling an input by its token stores it as a float and reads it twice, which takes as long as
/// this many pointwise ops.
static constexpr double kScalingOps = 16;
/// Rounding an input to int16 measures it, scales it and narrows it.
static constexpr double kRoundingOps = 3;

LayerTime quantizer::estimateTime(const Layer &layer, const SymbolValues &sizes) {
  auto op = dyn_cast<ProductOpInterface>(layer.op);
  if (!op)
    return {};
  auto count = [&](const Dim &size) {
    return std::max(static_cast<double>(evaluateDim(size, sizes)), 1.0);
  };
  auto countElements = [&](Value value) { return count(product(getDims(value))); };
  Work<double> int8;
  int8.multiplyAdds = layer.countWork(sizes);
  double results = int8.multiplyAdds / count(op.getDepth());
  double stepsOfLoops = results / countElements(op.getResult());
  int8.inputBytes = stepsOfLoops * countElements(op.getLhs());
  int8.weightBytes = countElements(op.getRhs());
  int8.pointwiseOps = results * kEpilogueOps;
  int8.isDepthwise = layer.isDepthwise();

  Work<double> floats = int8;
  floats.isFloat = true;
  floats.inputBytes *= sizeof(float);
  floats.weightBytes *= sizeof(float);
  if (layer.mayUseInt16) {
    floats.multiplyAdds /= 2;
    floats.weightBytes /= 2;
    floats.pointwiseOps += int8.inputBytes * kRoundingOps;
  }

  // The layers that read one input share the work of scaling it.
  Work<double> scaling;
  if (layer.lhs && layer.lhs->isPerToken)
    scaling.pointwiseOps =
        int8.inputBytes * kScalingOps / static_cast<double>(layer.lhs->consumers.size());
  double withOneScale = qc::estimateTime(int8, kReferenceRates);
  return {withOneScale, withOneScale + qc::estimateTime(scaling, kReferenceRates),
          qc::estimateTime(floats, kReferenceRates)};
}
