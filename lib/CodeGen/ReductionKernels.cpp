// Reductions, softmax and layer norm, in the order of operations that docs/numerics.md gives.

#include "KernelEmitter.h"
#include "Pointwise.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

using Values = Emitter::Values;
using Combine = function_ref<Value(Value, Value)>;

/// Reduces the vectors of one axis to a scalar.
static Value reduceAxis(KernelEmitter &e, const Dim &length, Value initial, Combine combine,
                        function_ref<Value(const Index &, Value mask)> next) {
  Values lanes =
      e.forEachVector({e.size(0), e.size(length), length, e.getWidest()}, initial,
                      [&](const Index &at, Value mask, ValueRange old) {
                        Value combined = e.combineParts(old[0], next(at, mask), combine);
                        return Values{mask ? e.select(mask, combined, old[0]) : combined};
                      });
  return e.reduceLanes(lanes[0], combine);
}

static Value reduceAxis(KernelEmitter &e, const Dim &length, Combiner combiner, Type element,
                        function_ref<Value(const Index &, Value mask)> next) {
  return reduceAxis(
      e, length, emitNeutral(e, combiner, element),
      [&](Value a, Value b) { return emitCombine(e, combiner, element, a, b); }, next);
}

/// Whether the lanes should run along the reduced axis, and not along the last.
static bool reducesAcrossLanes(const Kernel &kernel, size_t axis) {
  // Integers may be combined in any order, so their lanes follow the memory.
  auto isContiguous = [&](const Term &term) { return !term.op && term.access.strides[axis] == 1; };
  return axis == kernel.shape.size() - 1 ||
         (!kernel.result.element.isF32() && llvm::any_of(kernel.terms, isContiguous));
}

void codegen::emitReduction(KernelEmitter &e) {
  // The columns of one task share their pages and cache lines.
  constexpr int64_t kTaskColumns = 64;
  const Kernel &kernel = e.kernel;
  const Term &term = kernel.terms.back();
  size_t axis = getAxis(term.op), last = kernel.shape.size() - 1;
  Type element = kernel.result.element;
  Combiner combiner = getCombiner(term.op);
  bool isRunning = isa<RunningSumOp>(term.op);
  bool acrossLanes = !isRunning && reducesAcrossLanes(kernel, axis);
  const Dim &length = kernel.shape[axis];
  Dim columns = axis == last ? 1 : kernel.shape[last];
  Dims grid = kernel.shape;
  grid[axis] = 1;
  if (!acrossLanes)
    grid[last] = Dim::ceilDiv(columns, kTaskColumns);

  e.forEachTask(grid, [&](SmallVector<Index> point) {
    auto getPoints = [&](const Index &position, size_t laneAxis, Value mask) {
      Points points = {point, laneAxis, mask};
      points.first[axis] = position;
      return points;
    };
    if (acrossLanes) {
      Value total = reduceAxis(e, length, combiner, element, [&](const Index &at, Value mask) {
        return e.evaluate(term.operands[0], getPoints(at, axis, mask));
      });
      return e.writeOne(kernel.result, point, total);
    }
    Index begin = point[last] * kTaskColumns, end = (begin + kTaskColumns).min(columns);
    e.forEachVector({begin, end, columns, e.getWidest()}, [&](const Index &column, Value mask) {
      point[last] = column;
      Values total = e.loop(e.size(0), e.size(length), 1, emitNeutral(e, combiner, element),
                            [&](const Index &at, ValueRange old) {
                              Points points = getPoints(at, last, mask);
                              Value next = e.evaluate(term.operands[0], points);
                              next = emitCombine(e, combiner, element, old[0], next);
                              if (isRunning)
                                e.write(kernel.result, points, next);
                              return Values{next};
                            });
      if (!isRunning)
        e.write(kernel.result, {point, last, mask}, total[0]);
    });
  });
}

/// Each place goes to the best of the elements that rank below the one before.
void codegen::emitTopK(KernelEmitter &e) {
  const Term &term = e.kernel.terms.back();
  Type element = getElementTypeOrSelf(term.op->getOperand(0)), i64 = e.getI64Type();
  const Dim &length = e.kernel.shape.back();
  Value highest = e.make<vector::ExtractOp>(emitNeutral(e, Combiner::Min, element), 0);
  e.forEachTask(ArrayRef(e.kernel.shape).drop_back(), [&](SmallVector<Index> row) {
    auto with = [&](const Index &last) {
      return llvm::to_vector(llvm::concat<const Index>(row, ArrayRef(last)));
    };
    auto findNext = [&](const Index &place, ValueRange previous) {
      auto compare = [&](Predicate predicate, Value a, Value b) {
        return emitCompare(e, predicate, element, a, b);
      };
      auto getCandidates = [&](const Index &at, Value mask) {
        Value key = e.evaluate(term.operands[0], {with(at), row.size(), mask});
        key = e.select(compare(Predicate::Equal, key, key), key, e.splat(highest));
        Value position = e.make<arith::AddIOp>(e.splat(at), e.laneNumbers(i64));
        Value remains =
            e.select(compare(Predicate::Equal, key, e.splat(previous[0])),
                     emitCompare(e, Predicate::Less, i64, e.splat(previous[1]), position),
                     compare(Predicate::Less, key, e.splat(previous[0])));
        return std::pair(e.select(remains, key, emitNeutral(e, Combiner::Max, element)),
                         e.select(remains, position, emitNeutral(e, Combiner::Min, i64)));
      };
      Value best = reduceAxis(e, length, Combiner::Max, element, [&](const Index &at, Value mask) {
        return getCandidates(at, mask).first;
      });
      Value first = reduceAxis(e, length, Combiner::Min, i64, [&](const Index &at, Value mask) {
        auto [key, position] = getCandidates(at, mask);
        return e.select(compare(Predicate::Equal, key, e.splat(best)), position,
                        emitNeutral(e, Combiner::Min, i64));
      });
      e.writeOne(e.kernel.result, with(place), first);
      return Values{best, first};
    };
    e.loop(e.size(0), e.size(getDims(term.op->getResult(0)).back()), 1, {highest, e.size(-1)},
           findNext);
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
    return keep(at, e.evaluate(e.kernel.terms[e.kernel.anchor].operands[0], getPoints(at, mask)));
  }
  void finishDivided(Value divisor) {
    Value factor = m.div(e.constant(e.getF32Type(), 1), divisor);
    e.forEachVector({e.size(0), e.size(length), length, e.getWidest()},
                    [&](const Index &at, Value mask) {
                      e.finishPoints(getPoints(at, mask), m.mul(recall(at), e.splat(factor)));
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
