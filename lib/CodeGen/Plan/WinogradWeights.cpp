#include "WinogradWeights.h"

#include "quantc/Interpreter/Interpreter.h"
#include "quantc/Interpreter/Winograd.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using namespace mlir::qc::winograd;

const WinogradWeights &WinogradWeightsCache::get(const Access &weights, const Panels &panels) {
  ElementsAttr source = weights.buffer.getDefiningOp<plan::WeightsOp>().getValue();
  int64_t offset = evaluateDim(weights.offset, {}), columns = evaluateDim(panels.columns, {});
  int64_t channels = evaluateDim(panels.segmentLength, {});
  int64_t elements = evaluateDim(panels.getMatrixElements(), {});
  const Geometry &geometry = *panels.geometry;
  auto layout = DenseI64ArrayAttr::get(source.getContext(), {offset, columns, channels, elements,
                                                             geometry.getElementBytes(),
                                                             geometry.tupleSize, geometry.unroll});
  WinogradWeights &result = known[{source, layout}];
  if (result.panels)
    return result;

  Tensor taps(weights.element, {columns, kWindow, kWindow, channels});
  taps.copyRun(0, Tensor::fromAttr(source), offset, taps.size());
  Tensor factors = transformWeights(taps);
  Tensor packed(factors.getElementType(), {kTerms * elements});
  for (int64_t term : llvm::seq(kTerms))
    panels.pack(factors, term * columns * channels, /*depthStride=*/1, channels, packed,
                term * elements);
  result.panels = packed.toAttr("terms_" + std::to_string(known.size()));
  return result;
}
