// Softmax and layer norm, in the order of operations that docs/numerics.md gives.
//
// Each takes three passes over a row, and each pass must wait for a total of the one before. So a
// pass goes over a whole group of rows, which hides that wait, and finds their totals together.

#include "Kernels.h"
#include "Pointwise.h"
#include "ReduceAxis.h"
#include "quantc/Emitter/Shuffles.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Values = Emitter::Values;

/// The floats that a row takes in scratch memory, where it is padded to whole vectors.
static Dim getPaddedLength(NestEmitter &e) { return Dim::ceilDiv(e.shape.back(), kLanes) * kLanes; }

/// The rows that the second pass takes side by side, with kLanes of each in one vector.
static int64_t countRowsAbreast(NestEmitter &e) { return e.getWidest() / kLanes; }

namespace {

/// Neighbouring rows, which are read once and then kept in the first-level cache. A value
/// for each row, such as its mean, is a vector with a lane for each.
class RowGroup {
public:
  /// `first` has the coordinates of the first row, and is empty if the nest has only one axis.
  /// `memory` is the view in which to keep the rows, or null for the thread's scratch memory.
  RowGroup(NestEmitter &e, ArrayRef<Index> first, const Index &rows, Value memory)
      : e(e), m{e}, f32(e.getF32Type()), first(first), rows(rows), memory(memory),
        length(e.shape.back()), padded(getPaddedLength(e)), totals(e, f32) {}

  void softmax(Value input) {
    Value peaks = fetch(input, -HUGE_VAL, /*inAnyOrder=*/true,
                        [&](Value a, Value b) { return m.higher(a, b); });
    // The padding adds zeros, so it needs no mask.
    Value sums = centerAndSum(peaks, padded, [&](Value centered) {
      Value power = Functions(m).expOfNonPositive(centered);
      return Term{power, power};
    });
    finishDivided(sums);
  }

  void layerNorm(Value input, float epsilon) {
    Value count = e.splat(e.make<arith::SIToFPOp>(f32, e.size(length)));
    Value sums =
        fetch(input, 0, /*inAnyOrder=*/false, [&](Value a, Value b) { return m.add(a, b); });
    Value squares = centerAndSum(m.div(sums, count), length, [&](Value centered) {
      return Term{centered, m.mul(centered, centered)};
    });
    finishDivided(e.make<math::SqrtOp>(m.add(m.div(squares, count), m.constant(epsilon))));
  }

private:
  /// What the second pass makes of an element.
  struct Term {
    Value kept, summed;
  };
  using MakeTerm = function_ref<Term(Value centered)>;

  Points getPoints(const Index &row, const Index &at, Value mask) const {
    Points points = {SmallVector<Index>(first), first.size(), mask};
    if (!first.empty())
      points.first.back() = first.back() + row;
    points.first.push_back(at);
    return points;
  }
  Value locate(const Index &row, const Index &at) {
    return memory ? e.getAddress(Access::of(memory), getPoints(row, at, nullptr).first)
                  : e.advance(e.getScratch(), f32, row * padded + at);
  }
  /// Stores a value for each row, so that `pick` can load one.
  Value spill(Value perRow) {
    Value spilled = e.allocate(f32, kLanes);
    e.store(perRow, spilled);
    return spilled;
  }
  Value pick(Value spilled, const Index &row) { return e.load(f32, e.advance(spilled, f32, row)); }

  /// The first pass computes the rows, pads them with `neutral`, and reduces each.
  Value fetch(Value input, double neutral, bool inAnyOrder, Combine combine) {
    e.loop(e.size(0), rows, 1, [&](const Index &row) {
      auto next = [&](const Index &at, Value mask) {
        Value vector = e.evaluate(input, getPoints(row, at, mask));
        if (mask)
          vector = e.select(mask, vector, m.constant(neutral));
        e.store(vector, locate(row, at));
        return vector;
      };
      totals.set(row, reduceToLanes(e, length, m.constant(neutral), combine, inAnyOrder, next));
    });
    return totals.reduce(combine);
  }

  /// The second pass subtracts a value from each row, and sums the terms of `columns` elements.
  Value centerAndSum(Value centers, const Dim &columns, MakeTerm makeTerm) {
    auto add = [&](Value a, Value b) { return m.add(a, b); };
    Value spilled = spill(centers);
    int64_t abreast = countRowsAbreast(e);
    Index split = rows - rows % abreast;
    e.loop(e.size(0), split, abreast,
           [&](const Index &row) { sumAbreast(row, abreast, spilled, columns, makeTerm); });
    if (abreast == 1)
      return totals.reduce(add);
    e.loop(split, rows, 1, [&](const Index &row) {
      Value center = pick(spilled, row);
      auto next = [&](const Index &at, Value) {
        Term term = makeTerm(m.sub(e.load(e.getVectorType(f32), locate(row, at)), e.splat(center)));
        e.store(term.kept, locate(row, at));
        return term.summed;
      };
      totals.set(row, reduceToLanes(e, columns, m.constant(0), add, /*inAnyOrder=*/false, next));
    });
    return totals.reduce(add);
  }

  /// Vectors that span several rows are wide even at the end of a row, and their sums do not wait
  /// for each other.
  void sumAbreast(const Index &row, int64_t count, Value spilled, const Dim &columns,
                  MakeTerm makeTerm) {
    auto join = [&](auto get) { return joinLanes(e, llvm::map_to_vector(llvm::seq(count), get)); };
    Value centers = join([&](int64_t each) { return e.splat(pick(spilled, row + each)); });
    auto addColumns = [&](const Index &at, Value mask, ValueRange old) {
      Value elements =
          join([&](int64_t each) { return e.load(e.getVectorType(f32), locate(row + each, at)); });
      Term term;
      e.withLanes(count * kLanes, [&] { term = makeTerm(m.sub(elements, centers)); });
      for (int64_t each : llvm::seq(count))
        e.store(takeLanes(e, term.kept, each * kLanes, kLanes), locate(row + each, at));
      Value sums = m.add(old[0], term.summed);
      return Values{mask ? e.select(join([&](int64_t) { return mask; }), sums, old[0]) : sums};
    };
    totals.set(row, e.forEachVector({e.size(0), e.size(columns), columns},
                                    e.constant(centers.getType(), 0), addColumns)[0]);
  }

  /// The third pass scales what the second has kept, and computes the rest of the nest.
  void finishDivided(Value divisors) {
    Value spilled = spill(m.div(m.constant(1), divisors));
    e.loop(e.size(0), rows, 1, [&](const Index &row) {
      Value factor = pick(spilled, row);
      e.forEachVector({e.size(0), e.size(length), length, e.getWidest()},
                      [&](const Index &at, Value mask) {
                        Value kept = e.load(e.getVectorType(f32), locate(row, at));
                        e.finishPoints(getPoints(row, at, mask), m.mul(kept, e.splat(factor)));
                      });
    });
  }

  NestEmitter &e;
  VectorArithmetic m;
  Type f32;
  ArrayRef<Index> first;
  Index rows;
  Value memory;
  Dim length, padded;
  RowTotals totals;
};

} // namespace

/// A task is one row. A group has as many as fit half of the first-level cache.
static void forEachGroup(NestEmitter &e, Value memory, function_ref<void(RowGroup)> body) {
  Dim rowBytes = getPaddedLength(e) * sizeof(float);
  int64_t abreast = countRowsAbreast(e);
  Dim fitting =
      Dim::floorDiv(e.target.caches.level1 / 2 / abreast, Dim::max(rowBytes, 1)) * abreast;
  Dim most =
      e.getLibrary().getSizes().abbreviate("group_rows", Dim::max(Dim::min(fitting, kLanes), 1));
  if (!memory)
    e.reserveScratch(most * rowBytes);
  e.forEachRun(ArrayRef(e.shape).drop_back(), most, [&](ArrayRef<Index> first, const Index &rows) {
    body(RowGroup(e, first, rows, memory));
  });
}

void codegen::emitAnchor(NestEmitter &e, plan::SoftmaxOp op) {
  forEachGroup(e, op.getRows(), [&](RowGroup group) { group.softmax(op.getInput()); });
}

void codegen::emitAnchor(NestEmitter &e, plan::LayerNormOp op) {
  forEachGroup(e, /*memory=*/nullptr, [&](RowGroup group) {
    group.layerNorm(op.getInput(), op.getEpsilon().convertToFloat());
  });
}
