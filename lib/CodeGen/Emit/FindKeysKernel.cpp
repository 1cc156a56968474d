// The kernel for `plan.find_keys`. It walks in from both ends of each row until it meets a key that
// is seen, so it takes time only for the keys that it saves.

#include "Casts.h"
#include "Kernels.h"
#include "RowBlocks.h"
#include "SeenKeys.h"
#include "VectorArithmetic.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "quantc/Target/Panels.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using arith::CmpFPredicate;
using Values = Emitter::Values;

/// The exponential of a score this far below the highest is zero.
static constexpr double kMargin = 128;
/// Measuring all keys and values takes about as long as attention does for this many rows.
static constexpr int64_t kMeasuringRows = 4;

namespace {

class KeyFinder {
public:
  /// `task` is the coordinates of a matrix, and the number of a row block.
  KeyFinder(NestEmitter &e, plan::FindKeysOp op, SmallVector<Index> task, const Dim &blockRows)
      : e(e), m{e}, op(op), record(SeenKeys::ofStage(e)), length(e.shape.back()),
        firstRow(task.pop_back_val() * blockRows),
        rows((e.size(e.shape.end()[-2]) - firstRow).min(blockRows)), matrix(std::move(task)) {}

  /// The record starts with all keys. For floats the last row, with sums of zero, tells whether
  /// measuring them would pay.
  void find() {
    Value isLarge = e.make<arith::AndIOp>(e.size(kMeasuringRows).isLess(rows),
                                          e.size(op.getAlignment()).isLess(e.size(length)));
    e.when(isLarge, [&] {
      if (op.getQueries().getType().getElement().isInteger())
        return scanRows(e.constant(e.getF32Type(), 0x1p31));
      Range last = scanRow(rows + -1, e.constant(e.getF32Type(), 0));
      Index number = e.size(0);
      for (auto [coordinate, size] : llvm::zip(matrix, e.shape))
        number = number * size + coordinate;
      Value isMeasured = (record.get(SeenKeys::MeasuredMatrix) - number).isEqual(0);
      Index cost(e, e.select(isMeasured, e.size(0), e.size(length * kMeasuringRows)));
      e.when(cost.isLess((last.first + length - last.end) * rows), [&] {
        e.when(isMeasured, [] {}, [&] { measureMatrix(number); });
        Value bound = boundSums();
        e.when(compare(CmpFPredicate::OLT, bound, HUGE_VAL), [&] { scanRows(bound); });
      });
    });
  }

private:
  struct Range {
    Index first, end;
  };

  /// Where a walk along a row has stopped.
  struct Stop {
    Index position;
    /// For each lane, the most that a score on the way can be, and the least that a seen one at
    /// `position` can be.
    Value hidden, seen;
  };

  Value compare(CmpFPredicate predicate, Value x, double number) {
    return e.make<arith::CmpFOp>(predicate, x, e.constant(x.getType(), number));
  }

  Points getPoints(const Index &row, const Index &column, Value mask = {}) const {
    Points points = {matrix, matrix.size() + 1, mask};
    points.first.append({row, column});
    return points;
  }

  /// The bits of the largest magnitude in some rows of a view. Those of NaN are the largest of all.
  Value measure(Value view, Range lines, const Dim &stride, const Dim &elements) {
    Access access = Access::of(view);
    access.strides.pop_back_n(2);
    access.strides.append({stride, 1});
    auto larger = [&](Value a, Value b) { return e.make<arith::MaxUIOp>(a, b); };
    auto measureLine = [&](const Index &line, ValueRange before) {
      return e.forEachVector({e.size(0), e.size(elements), elements}, before,
                             [&](const Index &at, Value mask, ValueRange old) {
                               Value x = emitCast(e, e.read(access, getPoints(line, at, mask)),
                                                  access.element, e.getF32Type());
                               return Values{larger(old[0], m.toBits(m.abs(x)))};
                             });
    };
    Value zeros = e.constant(e.getVectorType(e.getI32Type()), 0);
    return e.reduceLanes(e.loop(lines.first, lines.end, 1, zeros, measureLine)[0], larger);
  }
  Value toFloat(Value bits) { return e.make<arith::BitcastOp>(e.getF32Type(), bits); }

  void measureMatrix(const Index &number) {
    auto countPanels = [](const Dim &columns) { return Dim::ceilDiv(columns, kPanelColumns); };
    Value keys = measure(op.getKeys(), {e.size(0), e.size(1)}, 0,
                         countPanels(length) * op.getDepth().getValue() * kPanelColumns);
    Value values =
        measure(op.getValues(), {e.size(0), e.size(countPanels(op.getWidth().getValue()))},
                op.getDepthCapacity().getValue() * kPanelColumns, length * kPanelColumns);
    // The difference is zero if all values are finite, and otherwise NaN.
    Value magnitude = m.add(toFloat(keys), m.sub(toFloat(values), toFloat(values)));
    Value bits = e.make<arith::BitcastOp>(e.getI32Type(), magnitude);
    record.set(SeenKeys::Magnitude, {e, e.make<arith::ExtUIOp>(e.getI64Type(), bits)});
    record.set(SeenKeys::MeasuredMatrix, number);
  }

  /// No sum of the row block is larger in magnitude. The factor of 2 covers their rounding errors.
  Value boundSums() {
    Dim depth = op.getDepth().getValue();
    Value queries = measure(op.getQueries(), {firstRow, firstRow + rows},
                            Access::of(op.getQueries()).strides.end()[-2], depth);
    Value keys = e.make<arith::TruncIOp>(e.getI32Type(), Value(record.get(SeenKeys::Magnitude)));
    return m.fma(m.mul(toFloat(queries), toFloat(keys)),
                 e.make<arith::SIToFPOp>(e.getF32Type(), e.size(2 * depth)),
                 e.constant(e.getF32Type(), 2));
  }

  /// Goes from `start` in steps of a vector, until one has a key that is seen or the row ends.
  Stop walk(const Index &row, Value bound, const Index &start, int64_t step) {
    Value lowest = m.constant(-HUGE_VAL);
    Type position = e.getI64Type(), lanes = lowest.getType();
    auto loop = scf::WhileOp::create(e, TypeRange{position, lanes, lanes, lanes},
                                     ValueRange{start, lowest}, nullptr, nullptr);
    OpBuilder::InsertionGuard guard(e);
    e.setInsertionPointToEnd(loop.getBeforeBody());
    Index at(e, loop.getBeforeArguments()[0]);
    auto getScores = [&](Value sum) {
      NestEmitter::Known known;
      for (plan::AnySumOp any : e.nest.getOps<plan::AnySumOp>())
        known[any] = e.splat(sum);
      // The last vector starts earlier, so that it needs no mask.
      return e.evaluate(op.getScore(), getPoints(firstRow + row, at.min(length - kLanes)), known);
    };
    Value a = getScores(e.make<arith::NegFOp>(bound)), b = getScores(bound), both = m.add(a, b);
    double limit = 2 * plan::kHiddenScore;
    Value areHidden = e.make<vector::ReductionOp>(vector::CombiningKind::AND,
                                                  compare(CmpFPredicate::OLT, both, limit));
    Value hasNext = step > 0 ? (at + step).isLess(e.size(length)) : e.size(0).isLess(at);
    Value seen = e.select(compare(CmpFPredicate::OGE, both, limit), m.lower(a, b), lowest);
    scf::ConditionOp::create(e, e.make<arith::AndIOp>(areHidden, hasNext),
                             ValueRange{at, loop.getBeforeArguments()[1], seen, m.higher(a, b)});

    e.setInsertionPointToEnd(loop.getAfterBody());
    ValueRange passed = loop.getAfterArguments();
    Value next = Index(e, passed[0]) + step;
    scf::YieldOp::create(e, ValueRange{next, m.higher(passed[1], passed[3])});
    return {{e, loop.getResult(0)}, loop.getResult(1), loop.getResult(2)};
  }

  /// The keys that a row needs. It needs all, unless the hidden ones are far below a seen one.
  Range scanRow(const Index &row, Value bound) {
    Stop left = walk(row, bound, e.size(0), kLanes);
    Stop right = walk(row, bound, e.size(Dim::floorDiv(length - 1, kLanes) * kLanes), -kLanes);
    auto higher = [&](Value a, Value b) { return m.higher(a, b); };
    Value hidden = e.reduceLanes(higher(left.hidden, right.hidden), higher);
    Value seen = e.reduceLanes(higher(left.seen, right.seen), higher);
    Value isExact = compare(CmpFPredicate::OLT, m.sub(hidden, seen), -kMargin);
    Index first = left.position - left.position % op.getAlignment();
    Index end = (right.position + kLanes).min(length);
    return {{e, e.select(isExact, first, e.size(0))}, {e, e.select(isExact, end, e.size(length))}};
  }

  /// Goes from the last row to the first, and stops once they need all keys.
  void scanRows(Value bound) {
    Values range = e.loopWithVaryingStep(
        e.size(0), rows, ValueRange{e.size(length), e.size(0)},
        [&](const Index &done, ValueRange old) {
          Range own = scanRow(rows + -1 - done, bound);
          Index first = own.first.min({e, old[0]});
          Index end(e, e.make<arith::MaxSIOp>(own.end, old[1]));
          Index next(e, e.select((end - first).isEqual(length), rows, done + 1));
          return std::pair(next, Values{first, end});
        });
    record.set(SeenKeys::First, {e, range[0]});
    record.set(SeenKeys::Count, Index(e, range[1]) - Index(e, range[0]));
  }

  NestEmitter &e;
  VectorArithmetic m;
  plan::FindKeysOp op;
  SeenKeys record;
  Dim length;
  Index firstRow, rows;
  SmallVector<Index> matrix;
};

} // namespace

void codegen::emitAnchor(NestEmitter &e, plan::FindKeysOp op) {
  Dim blockRows = getBlockRows(op->getParentOfType<plan::ChainOp>(), e.getLibrary().getSizes());
  Dims grid(ArrayRef(e.shape).drop_back());
  grid.back() = Dim::ceilDiv(grid.back(), blockRows);
  e.forEachTask(
      grid, [&](SmallVector<Index> task) { KeyFinder(e, op, std::move(task), blockRows).find(); });
}
