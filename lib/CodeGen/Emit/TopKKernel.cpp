#include "Kernels.h"
#include "Pointwise.h"
#include "ReduceAxis.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Values = Emitter::Values;

/// Each place goes to the best of the elements that rank below the one before.
void codegen::emitAnchor(NestEmitter &e, plan::TopKOp op) {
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
