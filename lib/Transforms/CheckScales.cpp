#include "quantc/Interpreter/Rewriting.h"
#include "quantc/Transforms/Passes.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>

namespace mlir::qc {
#define GEN_PASS_DEF_CHECKSCALESPASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// No real activation needs a scale this large, but a range that includes a mask's fill value does.
static constexpr double kCollapsingScale = 1e20;

static std::optional<double> findBrokenScale(QuantizeOp op) {
  std::optional<Tensor> scale = evaluateConstant(op.getScale());
  for (int64_t i = 0; scale && i < scale->size(); ++i)
    if (!(std::fabs(scale->getNumber(i)) < kCollapsingScale))
      return scale->getNumber(i);
  return std::nullopt;
}

/// Warns if most scales are 1 with zero point 0, which is what PyTorch's observers give when they
/// have seen no data.
static void checkCalibration(func::FuncOp function) {
  auto fixed = llvm::filter_to_vector(collectOps<QuantizeOp>(function), [](QuantizeOp op) {
    return evaluateConstant(op.getScale());
  });
  auto uncalibrated = llvm::filter_to_vector(fixed, [](QuantizeOp op) {
    return evaluateScalar(op.getScale()) == 1 && isZero(op.getZeroPoint());
  });
  if (uncalibrated.size() > 1 && 2 * uncalibrated.size() > fixed.size())
    emitWarning(uncalibrated.front().getLoc())
        << "the model looks uncalibrated: " << uncalibrated.size() << " of " << fixed.size()
        << " scales are 1.0 with zero point 0; run sample inputs through it between prepare and "
           "convert";
}

namespace {

struct CheckScales final : qc::impl::CheckScalesPassBase<CheckScales> {
  void runOnOperation() override {
    markAllAnalysesPreserved();
    checkCalibration(getOperation());
    auto broken = llvm::filter_to_vector(collectOps<QuantizeOp>(getOperation()), findBrokenScale);
    if (broken.empty())
      return;
    InFlightDiagnostic warning = emitWarning(broken.front().getLoc());
    warning << llvm::formatv("scale {0:e} leaves nothing of ordinary values",
                             findBrokenScale(broken.front()).value_or(0));
    if (broken.size() > 1)
      warning << ", and " << broken.size() - 1 << " more scales do the same";
    warning << "; if calibration saw an attention mask, exclude the nodes that touch it";
  }
};

} // namespace
