#include "Kernels.h"
#include "Pointwise.h"
#include "ReduceAxis.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Values = Emitter::Values;

/// Makes one pass over the row for each result. A pass finds the best element among those that rank
/// below the previous result.
static void emitInPasses(NestEmitter &e, plan::TopKOp op) {
  Type element = getElementTypeOrSelf(op.getInput()), i64 = e.getI64Type();
  const Dim &length = e.shape.back();
  Value highest = e.make<vector::ExtractOp>(emitNeutral(e, Combiner::Min, element), 0);
  e.forEachTask(ArrayRef(e.shape).drop_back(), [&](SmallVector<Index> row) {
    auto with = [&](const Index &last) {
      return llvm::to_vector(llvm::concat<const Index>(row, ArrayRef(last)));
    };
    auto findNext = [&](const Index &place, ValueRange previous) {
      auto compare = [&](Predicate predicate, Value a, Value b) {
        return emitCompare(e, predicate, element, a, b);
      };
      auto getCandidates = [&](const Index &at, Value mask) {
        Value key = e.evaluate(op.getInput(), {with(at), row.size(), mask});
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
      e.writeOne(Access::of(op.getInto()), with(place), first);
      return Values{best, first};
    };
    e.loop(e.size(0), e.size(op.getCount().getValue()), 1, {highest, e.size(-1)}, findNext);
  });
}

/// Finds only the best element, with a row for each lane.
static void emitAcrossRows(NestEmitter &e, plan::TopKOp op) {
  constexpr int64_t kTaskRows = 256;
  Type element = getElementTypeOrSelf(op.getInput()), i64 = e.getI64Type();
  e.forEachVectorOfRows(kTaskRows, [&](const Points &rows) {
    auto keepBetter = [&](const Index &at, ValueRange best) {
      Points points = rows;
      points.first.back() = at;
      Value key = e.evaluate(op.getInput(), points);
      Value isNumber = emitCompare(e, Predicate::Equal, element, key, key);
      key = e.select(isNumber, key, emitNeutral(e, Combiner::Min, element));
      Value isBetter = emitCompare(e, Predicate::Less, element, best[0], key);
      return Values{e.select(isBetter, key, best[0]), e.select(isBetter, e.splat(at), best[1])};
    };
    Values none = {emitNeutral(e, Combiner::Max, element), e.constant(e.getVectorType(i64), 0)};
    e.write(Access::of(op.getInto()), rows,
            e.loop(e.size(0), e.size(e.shape.back()), 1, none, keepBetter).back());
  });
}

/// Whether the rows are short, or their elements lie apart while neighbouring rows lie together.
static bool suitsLanesAcrossRows(NestEmitter &e) {
  return e.canSpreadRows() && ((kLanes / 2 - e.shape.back()).isKnownNonNegative() ||
                               llvm::any_of(e.nest.getOps<plan::LoadOp>(), [](plan::LoadOp op) {
                                 Dims strides = Access::of(op.getView()).strides;
                                 return strides.back() != 1 && strides[strides.size() - 2] == 1;
                               }));
}

/// Maps each lane to an unsigned integer, such that the integers compare as the values do.
static Value toOrderedBits(Emitter &e, Value values, Type element) {
  unsigned width = element.getIntOrFloatBitWidth();
  Type type = e.getVectorType(e.getIntegerType(width));
  Value sign = e.make<arith::ShLIOp>(e.constant(type, 1), e.constant(type, width - 1));
  if (!isReal(element))
    return isUnsigned(element) ? values : e.make<arith::XOrIOp>(values, sign);
  // Adding zero makes the two zeros equal.
  VectorArithmetic m{e, element};
  Value isNumber = emitCompare(e, Predicate::Equal, element, values, values);
  Value bits = e.make<arith::BitcastOp>(
      type, e.select(isNumber, m.add(values, m.constant(0)), m.constant(HUGE_VAL)));
  Value onesIfNegative = e.make<arith::ShRSIOp>(bits, e.constant(type, width - 1));
  return e.make<arith::XOrIOp>(bits, e.make<arith::OrIOp>(onesIfNegative, sign));
}

namespace {

/// The best entries so far, with the worst at the root. An entry is an unsigned integer: the
/// ordered bits of an element, and below them its inverted position, so that the earlier of equals
/// wins.
class Heap {
public:
  /// `memory` has room for one entry more than `count`.
  Heap(Emitter &e, IntegerType type, Value memory, const Dim &count)
      : e(e), type(type), memory(memory), count(e.size(count)) {
    e.loop(e.size(0), this->count, 1, [&](const Index &at) { set(at, e.constant(type, 0)); });
    // This sentinel gives the last entry a sibling, so that sifting needs no test for that.
    set(this->count, getLargest());
  }

  Value getLargest() { return e.constant(type, -1); }
  Value getRoot() { return get(e.size(0)); }
  Value isLess(Value a, Value b) { return e.make<arith::CmpIOp>(arith::CmpIPredicate::ult, a, b); }

  /// Moves the smaller child up until the entry fits. Choosing the child needs no branch.
  void replaceRoot(Value entry) {
    Values hole = e.loopWithVaryingStep(
        e.size(1), count, Value(e.size(0)), [&](const Index &left, ValueRange old) {
          Value first = get(left), second = get(left + 1);
          Value takesSecond = isLess(second, first), smaller = e.select(takesSecond, second, first);
          Index child = left + Index(e, e.make<arith::ExtUIOp>(e.getI64Type(), takesSecond));
          set({e, old.front()}, smaller);
          Value goesOn = isLess(smaller, entry);
          return std::pair(Index(e, e.select(goesOn, child * 2 + 1, count)),
                           Values{e.select(goesOn, child, old.front())});
        });
    set({e, hole.front()}, entry);
  }

private:
  Value get(const Index &at) { return e.load(type, e.advance(memory, type, at)); }
  void set(const Index &at, Value entry) { e.store(entry, e.advance(memory, type, at)); }

  Emitter &e;
  IntegerType type;
  Value memory;
  Index count;
};

} // namespace

/// Takes `length * log(count)` time at most.
static void emitWithHeap(NestEmitter &e, plan::TopKOp op) {
  Type element = getElementTypeOrSelf(op.getInput()), i64 = e.getI64Type();
  Dim length = e.shape.back(), count = op.getCount().getValue();
  unsigned width = element.getIntOrFloatBitWidth();
  bool isShort = width <= 32 && length.getConstant().value_or(INT64_MAX) < INT32_MAX;
  IntegerType key = e.getIntegerType(width), half = e.getIntegerType(isShort ? 32 : 64);
  IntegerType entry = e.getIntegerType(2 * half.getWidth());
  Dim heapBytes = (count + 1) * getByteWidth(entry);
  e.reserveScratch(heapBytes + (length + kLanes) * getByteWidth(key));
  Value keys = e.advance(e.getScratch(), e.getI8Type(), e.size(heapBytes));

  e.forEachTask(ArrayRef(e.shape).drop_back(), [&](SmallVector<Index> point) {
    point.push_back(e.size(0));
    e.forEachVector({e.size(0), e.size(length), length}, [&](const Index &at, Value mask) {
      point.back() = at;
      Value values = e.evaluate(op.getInput(), {point, point.size() - 1, mask});
      e.store(toOrderedBits(e, values, element), e.advance(keys, key, at));
    });

    Heap heap(e, entry, e.getScratch(), count);
    auto invert = [&](Value x) { return e.make<arith::XOrIOp>(x, e.constant(half, -1)); };
    e.loop(e.size(0), e.size(length), 1, [&](const Index &at) {
      Value upper = e.make<arith::ExtUIOp>(entry, e.load(key, e.advance(keys, key, at)));
      Value lower = invert(isShort ? e.make<arith::TruncIOp>(half, Value(at)) : Value(at));
      Value next =
          e.make<arith::OrIOp>(e.make<arith::ShLIOp>(upper, e.constant(entry, half.getWidth())),
                               e.make<arith::ExtUIOp>(entry, lower));
      e.when(heap.isLess(heap.getRoot(), next), [&] { heap.replaceRoot(next); });
    });
    e.loop(e.size(0), e.size(count), 1, [&](const Index &taken) {
      Value position = invert(e.make<arith::TruncIOp>(half, heap.getRoot()));
      point.back() = e.size(count - 1) - taken;
      e.writeOne(Access::of(op.getInto()), point,
                 isShort ? e.make<arith::ExtUIOp>(i64, position) : position);
      heap.replaceRoot(heap.getLargest());
    });
  });
}

void codegen::emitAnchor(NestEmitter &e, plan::TopKOp op) {
  // A vectorized pass over a row is several times faster than the heap, so it wins for few results.
  constexpr int64_t kMaxPasses = 2;
  if (op.getCount().getValue() == 1 && suitsLanesAcrossRows(e))
    emitAcrossRows(e, op);
  else if ((kMaxPasses - op.getCount().getValue()).isKnownNonNegative())
    emitInPasses(e, op);
  else
    emitWithHeap(e, op);
}
