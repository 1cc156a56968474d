// Softmax and layer norm, in the order of operations that docs/numerics.md gives.

#include "Kernels.h"
#include "Pointwise.h"
#include "ReduceAxis.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

namespace {

/// One row, which is read once and then kept in the thread's scratch memory.
class Row {
public:
  Row(NestEmitter &e, Value input, SmallVector<Index> point)
      : e(e), m{e}, input(input), point(std::move(point)), length(e.shape.back()),
        scratch(e.getScratch()) {
    e.reserveScratch((length + kLanes) * sizeof(float));
  }

  void softmax() {
    Value peak = reduceAxis(
        e, length, m.constant(-HUGE_VAL), [&](Value a, Value b) { return m.higher(a, b); },
        /*inAnyOrder=*/true, [&](const Index &at, Value mask) { return fetch(at, mask); });
    Value total = reduceAxis(e, length, Combiner::Add, e.getF32Type(), [&](const Index &at, Value) {
      return keep(at, Functions(m).exp(m.sub(recall(at), e.splat(peak))));
    });
    finishDivided(total);
  }

  void layerNorm(float epsilon) {
    Value count = e.make<arith::SIToFPOp>(e.getF32Type(), e.size(length));
    Value total = reduceAxis(e, length, Combiner::Add, e.getF32Type(),
                             [&](const Index &at, Value mask) { return fetch(at, mask); });
    Value mean = m.div(total, count);
    Value squares =
        reduceAxis(e, length, Combiner::Add, e.getF32Type(), [&](const Index &at, Value) {
          Value centered = keep(at, m.sub(recall(at), e.splat(mean)));
          return m.mul(centered, centered);
        });
    Value variance = m.div(squares, count);
    Value deviation = e.make<math::SqrtOp>(m.add(variance, e.constant(e.getF32Type(), epsilon)));
    finishDivided(deviation);
  }

private:
  Points getPoints(const Index &at, Value mask) const {
    Points points = {point, point.size(), mask};
    points.first.push_back(at);
    return points;
  }
  Value keep(const Index &at, Value vector) {
    e.store(vector, e.advance(scratch, e.getF32Type(), at));
    return vector;
  }
  Value recall(const Index &at) {
    return e.load(e.getVectorType(e.getF32Type()), e.advance(scratch, e.getF32Type(), at));
  }
  Value fetch(const Index &at, Value mask) {
    return keep(at, e.evaluate(input, getPoints(at, mask)));
  }
  void finishDivided(Value divisor) {
    Value factor = m.div(e.constant(e.getF32Type(), 1), divisor);
    e.forEachVector({e.size(0), e.size(length), length, e.getWidest()},
                    [&](const Index &at, Value mask) {
                      e.finishPoints(getPoints(at, mask), m.mul(recall(at), e.splat(factor)));
                    });
  }

  NestEmitter &e;
  VectorArithmetic m;
  Value input;
  SmallVector<Index> point;
  Dim length;
  Value scratch;
};

} // namespace

void codegen::emitAnchor(NestEmitter &e, plan::SoftmaxOp op) {
  e.forEachTask(ArrayRef(e.shape).drop_back(), [&](SmallVector<Index> point) {
    Row(e, op.getInput(), std::move(point)).softmax();
  });
}

void codegen::emitAnchor(NestEmitter &e, plan::LayerNormOp op) {
  e.forEachTask(ArrayRef(e.shape).drop_back(), [&](SmallVector<Index> point) {
    Row(e, op.getInput(), std::move(point)).layerNorm(op.getEpsilon().convertToFloat());
  });
}
