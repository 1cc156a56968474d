#include "ReduceAxis.h"

#include "Terms.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Values = Emitter::Values;

Value codegen::reduceToLanes(NestEmitter &e, const Dim &length, Value initial, Combine combine,
                             bool inAnyOrder, NextVector next) {
  return e.forEachVector({e.size(0), e.size(length), length, e.getWidest()}, initial,
                         [&](const Index &at, Value mask, ValueRange old) {
                           Value total =
                               e.combineParts(old[0], next(at, mask), combine, inAnyOrder);
                           return Values{mask ? e.select(mask, total, old[0]) : total};
                         })[0];
}

Value codegen::reduceAxis(NestEmitter &e, const Dim &length, Combiner combiner, Type element,
                          NextVector next) {
  Terms terms(e, combiner, element);
  Value lanes =
      reduceToLanes(e, length, terms.getNeutral(), terms, isExact(combiner, element),
                    [&](const Index &at, Value mask) { return terms.encode(next(at, mask)); });
  return terms.decode(e.reduceLanes(lanes, terms));
}

/// Each step halves the lanes of each row, and packs the rows of two vectors into one.
Value RowTotals::reduce(Combine combine) {
  Values vectors = llvm::map_to_vector(llvm::seq(kLanes), [&](int64_t row) {
    return e.load(e.getVectorType(element), locate(e.size(row)));
  });
  for (int64_t half = kLanes / 2; half > 0; half /= 2) {
    for (int64_t pair : llvm::seq(half)) {
      auto take = [&](int64_t start) {
        auto lanes = llvm::map_to_vector(llvm::seq(kLanes), [&](int64_t lane) {
          return lane / half * 2 * half + start + lane % half;
        });
        return e.make<vector::ShuffleOp>(vectors[2 * pair], vectors[2 * pair + 1], lanes);
      };
      Value lower = take(0), upper = take(half);
      vectors[pair] = combine(lower, upper);
    }
  }
  return vectors.front();
}
