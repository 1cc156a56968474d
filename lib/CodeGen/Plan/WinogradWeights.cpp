#include "WinogradWeights.h"

#include "quantc/Interpreter/Int16.h"
#include "quantc/Interpreter/Interpreter.h"
#include "quantc/Interpreter/Winograd.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using namespace mlir::qc::winograd;

/// From `[term, column]` to `[panel, term, column in panel]`, for this many columns with padding.
static Tensor packScales(const Tensor &scales, int64_t paddedColumns) {
  Tensor packed(scales.getElementType(), {kTerms * paddedColumns});
  int64_t columns = scales.size() / kTerms;
  for (int64_t term : llvm::seq(kTerms))
    for (int64_t first = 0; first < columns; first += kPanelColumns)
      packed.copyRun(first * kTerms + term * kPanelColumns, scales, term * columns + first,
                     std::min(kPanelColumns, columns - first));
  return packed;
}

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
  std::string number = std::to_string(known.size());
  if (geometry.lhs == Geometry::Lhs::I16) {
    RoundedRows rounded = roundRows(factors, getRhsLimits(Int16Scales::PerColumn));
    factors = rounded.codes;
    int64_t paddedColumns = evaluateDim(panels.getStrips(), {}) * panels.tile.getColumns();
    result.scales = packScales(rounded.scales, paddedColumns).toAttr("term_scales_" + number);
  }
  Tensor packed(factors.getElementType(), {kTerms * elements});
  for (int64_t term : llvm::seq(kTerms))
    panels.pack(factors, term * columns * channels, /*depthStride=*/1, channels, packed,
                term * elements);
  result.panels = packed.toAttr("terms_" + number);
  return result;
}
