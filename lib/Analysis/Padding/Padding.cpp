#include "quantc/Analysis/Padding.h"

#include "PaddingAnalysis.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::padding;

/// Why the padded positions of an output cannot be left as zeros; empty if they can.
static StringRef explainRefusal(const PaddingAnalysis &analysis, const Facts &output) {
  for (auto [number, factor] : llvm::enumerate(output.factors)) {
    if (!factor.isPosition())
      continue;
    if (output.findFactors(factor.axis).size() > 1 || !analysis.isLength(factor.size))
      return "has an axis that grows with the length, but is not the mask's";
    if (factor.inputs.none() || factor.inputs.test(analysis.getMaskedInputs()))
      return "has an axis that is as long as the mask, but never meets it";
    if (factor.agreeingPadding < 0)
      return "may depend on padded positions";
    // A caller compares the elements along the last axis, as to find where an answer starts.
    if (number + 1 == output.factors.size() && !output.cases[output.getBit(number)].is(0))
      return "has one score for each position, and zeros for the padding could beat the real ones";
  }
  return "";
}

FailureOr<int64_t> qc::findNeededPadding(func::FuncOp function, BlockArgument mask,
                                         function_ref<InFlightDiagnostic()> emitError) {
  PaddingAnalysis analysis(function, mask);
  int64_t extra = analysis.getExtraPositions();
  for (auto [index, output] : llvm::enumerate(function.front().back().getOperands())) {
    std::string name = "output '" + getOutputName(function, index) + "'";
    const Facts *facts = analysis.getFacts(output);
    if (!facts) {
      Obstacle obstacle = analysis.getObstacle(output);
      std::string node = getNodeName(obstacle.loc);
      return emitError() << (node.empty() ? "an op before " + name : node) << " "
                         << obstacle.reason;
    }
    if (StringRef reason = explainRefusal(analysis, *facts); !reason.empty())
      return emitError() << name << " " << reason;
    for (const Factor &factor : facts->factors)
      extra = std::max(extra, factor.lookahead);
  }
  return extra;
}
