#include "Panels.h"

#include "quantc/Interpreter/Interpreter.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

/// Stands in for a number of columns that is open.
static constexpr int64_t kUsualLength = 128;

Panels::Panels(const Dot &dot, const Dim &depth, int64_t runs, const Dim &columns)
    : dot(&dot), depth(depth), runs(runs), columns(columns) {
  int64_t likelyColumns = std::max<int64_t>(columns.getConstant().value_or(kUsualLength), 1);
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

void Panels::pack(const Tensor &weights, Tensor &packed, int64_t start) const {
  int64_t length = evaluateDim(depth, {}), paddedRun = evaluateDim(getSteps(), {}) * getStepDepth();
  int64_t panels = evaluateDim(getGroups(), {}) * tile.panels, paddedLength = runs * paddedRun;
  Tensor padded(weights.getElementType(), {panels * kPanelColumns, paddedLength});
  for (int64_t run = 0; run * length < weights.size(); ++run)
    padded.copyRun(run * paddedRun, weights, run * length, length);
  packed.copyRun(start,
                 padded.copyStrided({panels, paddedLength / dot->depth, kPanelColumns, dot->depth},
                                    {kPanelColumns * paddedLength, dot->depth, paddedLength, 1}),
                 0, padded.size());
}
