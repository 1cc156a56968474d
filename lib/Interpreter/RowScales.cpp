#include "quantc/Interpreter/RowScales.h"

using namespace mlir;
using namespace mlir::qc;

/// The scale of a row of zeros.
static constexpr double kMinRowScale = 1e-30;

Value qc::measureRowScales(ImplicitLocOpBuilder &b, Value x, int64_t firstAxis, double low,
                           double high) {
  auto scalar = [&](double value) { return createScalar(b, b.getLoc(), b.getF32Type(), value); };
  Value factor = scalar(1 / high);
  if (low != 0)
    factor = SelectOp::create(b, CompareOp::create(b, Predicate::Less, x, scalar(0)),
                              scalar(1 / low), factor);
  Value fill = MulOp::create(b, x, factor);
  for (int64_t axis = getRank(x) - 1; axis >= firstAxis; --axis)
    fill = ReduceMaxOp::create(b, fill, axis);
  return MaxOp::create(b, fill, scalar(kMinRowScale));
}
