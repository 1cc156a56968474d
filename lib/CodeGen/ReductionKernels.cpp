// Sums, softmax and layer norm, in the order of operations that docs/numerics.md gives.

#include "KernelEmitter.h"
#include "Pointwise.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

using Values = Emitter::Values;
using Combine = function_ref<Value(Value, Value)>;

static Value add(Emitter &e, Value a, Value b) {
  return getElementTypeOrSelf(a).isF32() ? e.make<arith::AddFOp>(a, b)
                                         : e.make<arith::AddIOp>(a, b);
}

/// Reduces the vectors of one axis, and returns the result in every lane.
static Value reduceAxis(Emitter &e, const Dim &length, Value initial, Combine combine,
                        function_ref<Value(const Index &, Value mask)> next) {
  Values lanes = e.forEachVector(
      e.size(0), e.size(length), length, initial, [&](const Index &at, Value mask, ValueRange old) {
        Value combined = combine(old[0], next(at, mask));
        return Values{mask ? e.select(mask, combined, old[0]) : combined};
      });
  return e.splat(e.reduceLanes(lanes[0], combine));
}

static Value sumAxis(Emitter &e, const Dim &length, Type element,
                     function_ref<Value(const Index &, Value mask)> next) {
  return reduceAxis(
      e, length, e.constant(getVectorType(element), 0),
      [&](Value a, Value b) { return add(e, a, b); }, next);
}

void codegen::emitSum(KernelEmitter &e) {
  const Kernel &kernel = e.kernel;
  const Term &sum = kernel.terms.back();
  size_t axis = cast<SumOp>(sum.op).getAxis(), last = kernel.shape.size() - 1;
  Type element = kernel.result.element;
  const Dim &length = kernel.shape[axis];
  // Integers may be added in any order, so their lanes follow the memory.
  bool lanesAlongSum =
      axis == last || (!element.isF32() && llvm::any_of(kernel.terms, [&](auto &t) {
        return !t.op && t.access.strides[axis] == 1;
      }));
  Dims grid = kernel.shape;
  grid[axis] = 1;
  if (!lanesAlongSum)
    grid[last] = 1;

  e.forEachTask(grid, [&](SmallVector<Index> point) {
    auto addend = [&](const Index &position, size_t laneAxis, Value mask) {
      Points points = {point, laneAxis, mask};
      points.first[axis] = position;
      return e.evaluate(sum.operands[0], points);
    };
    if (lanesAlongSum) {
      Value total = sumAxis(e, length, element,
                            [&](const Index &at, Value mask) { return addend(at, axis, mask); });
      return e.writeFirstLane(kernel.result, point, total);
    }
    e.forEachVector(e.size(0), e.size(kernel.shape[last]), kernel.shape[last],
                    [&](const Index &column, Value mask) {
                      point[last] = column;
                      Values total = e.loop(e.size(0), e.size(length), 1,
                                            e.constant(getVectorType(element), 0),
                                            [&](const Index &at, ValueRange old) {
                                              return Values{add(e, old[0], addend(at, last, mask))};
                                            });
                      e.write(kernel.result, {point, last, mask}, total[0]);
                    });
  });
}

namespace {

/// One row, which is read once and then kept in the thread's scratch memory.
class Row {
public:
  Row(KernelEmitter &e, SmallVector<Index> point)
      : e(e), m{e}, point(std::move(point)), length(e.kernel.shape.back()),
        scratch(e.useScratch((length + kLanes) * sizeof(float))) {}

  void softmax() {
    Value peak = reduceAxis(
        e, length, m.constant(-INFINITY), [&](Value a, Value b) { return m.higher(a, b); },
        [&](const Index &at, Value mask) { return fetch(at, mask); });
    Value total = sumAxis(e, length, e.getF32Type(), [&](const Index &at, Value) {
      return keep(at, Functions(m).exp(m.sub(recall(at), peak)));
    });
    finishScaled(m.div(m.constant(1), total));
  }

  void layerNorm(float epsilon) {
    Value count = emitCast(e, e.splat(e.size(length)), e.getI64Type(), e.getF32Type());
    Value total = sumAxis(e, length, e.getF32Type(),
                          [&](const Index &at, Value mask) { return fetch(at, mask); });
    Value mean = m.div(total, count);
    Value squares = sumAxis(e, length, e.getF32Type(), [&](const Index &at, Value) {
      Value centered = keep(at, m.sub(recall(at), mean));
      return m.mul(centered, centered);
    });
    Value variance = m.div(squares, count);
    Value deviation = e.make<math::SqrtOp>(m.add(variance, m.constant(epsilon)));
    finishScaled(m.div(m.constant(1), deviation));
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
    return e.load(getVectorType(e.getF32Type()), e.advance(scratch, e.getF32Type(), at));
  }
  Value fetch(const Index &at, Value mask) {
    return keep(at, e.evaluate(e.kernel.terms[e.kernel.anchor].operands[0], getPoints(at, mask)));
  }
  void finishScaled(Value factor) {
    e.forEachVector(e.size(0), e.size(length), length, [&](const Index &at, Value mask) {
      e.finishPoints(getPoints(at, mask), m.mul(recall(at), factor));
    });
  }

  KernelEmitter &e;
  VectorArithmetic m;
  SmallVector<Index> point;
  Dim length;
  Value scratch;
};

} // namespace

void codegen::emitRows(KernelEmitter &e) {
  e.forEachTask(ArrayRef(e.kernel.shape).drop_back(), [&](SmallVector<Index> point) {
    Row row(e, std::move(point));
    if (auto norm = dyn_cast<LayerNormOp>(e.kernel.terms[e.kernel.anchor].op))
      row.layerNorm(norm.getEpsilon().convertToFloat());
    else
      row.softmax();
  });
}
