#include "quantc/CodeGen/Legalize/Passes.h"
#include "quantc/Interpreter/Rewriting.h"

namespace mlir::qc {
#define GEN_PASS_DEF_EXPANDSATURATIONPASS
#include "quantc/CodeGen/Legalize/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// A result that wrapped is at least 2^width away from the exact one, and the estimate is far
/// nearer than half of that. A product with a zero can be estimated as NaN, which compares as near.
///
/// Before: qc.sum(%x) saturating
/// After:  qc.select(|%estimate - %wrapped| >= 2^(width - 1), qc.cast(%estimate), %wrapped)
template <typename ReductionOp>
static void expand(ReductionOp op) {
  if (!isSaturating(op))
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Type element = op.getType().getElementType(), f64 = b.getF64Type();
  Value wrapped = ReductionOp::create(b, op.getInput(), op.getAxis());
  Value reals = CastOp::create(b, op.getInput(), f64);
  Value estimate = ReductionOp::create(b, reals, op.getAxis());
  Value distance = AbsOp::create(b, SubOp::create(b, estimate, CastOp::create(b, wrapped, f64)));
  int width = static_cast<int>(element.getIntOrFloatBitWidth());
  Value half = createScalar(b, b.getLoc(), f64, std::ldexp(1, width - 1));
  Value overflows = CompareOp::create(b, Predicate::LessOrEqual, half, distance);
  Value clamped = CastOp::create(b, estimate, element);
  op.replaceAllUsesWith(SelectOp::create(b, overflows, clamped, wrapped).getResult());
  op.erase();
}

namespace {

struct ExpandSaturation final : qc::impl::ExpandSaturationPassBase<ExpandSaturation> {
  void runOnOperation() override {
    getOperation().walk(expand<SumOp>);
    getOperation().walk(expand<ReduceMulOp>);
  }
};

} // namespace
