#include "Panels.h"

#include "quantc/Interpreter/Interpreter.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

Panels::Panels(const Dot &dot, const Dim &depth, const Dim &columns, int64_t likelyColumns)
    : dot(&dot), depth(depth), columns(columns) {
  auto cost = [&](const Tile &candidate) {
    // With fewer than one load for two instructions, the loads are hidden.
    double loadsPerInstruction = static_cast<double>(candidate.rows + candidate.panels) /
                                 static_cast<double>(candidate.rows * candidate.panels);
    uint64_t padded = llvm::alignTo(likelyColumns, candidate.panels * kPanelColumns);
    return static_cast<double>(padded) * std::max(loadsPerInstruction, 0.5);
  };
  tile = *llvm::min_element(dot.tiles,
                            [&](const Tile &a, const Tile &b) { return cost(a) < cost(b); });
}

Tensor Panels::pack(const Tensor &weights) const {
  int64_t rows = weights.getShape()[0], length = weights.getShape()[1];
  int64_t paddedLength = evaluateDim(getSteps(), {}) * getStepDepth();
  int64_t panels = evaluateDim(getGroups(), {}) * tile.panels;
  Tensor padded(weights.getElementType(), {panels * kPanelColumns, paddedLength});
  int64_t width = dot->getRhsBytes();
  for (int64_t row = 0; row < rows; ++row)
    llvm::copy(weights.getBytes().slice(row * length * width, length * width),
               padded.getMutableBytes().begin() + row * paddedLength * width);
  return padded.copyStrided({panels, paddedLength / dot->depth, kPanelColumns, dot->depth},
                            {kPanelColumns * paddedLength, dot->depth, paddedLength, 1});
}
