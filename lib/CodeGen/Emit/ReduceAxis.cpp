#include "ReduceAxis.h"

#include "Terms.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Values = Emitter::Values;

Value codegen::reduceAxis(NestEmitter &e, const Dim &length, Value initial,
                          function_ref<Value(Value, Value)> combine, bool inAnyOrder,
                          NextVector next) {
  Values lanes = e.forEachVector({e.size(0), e.size(length), length, e.getWidest()}, initial,
                                 [&](const Index &at, Value mask, ValueRange old) {
                                   Value total =
                                       e.combineParts(old[0], next(at, mask), combine, inAnyOrder);
                                   return Values{mask ? e.select(mask, total, old[0]) : total};
                                 });
  return e.reduceLanes(lanes[0], combine);
}

Value codegen::reduceAxis(NestEmitter &e, const Dim &length, Combiner combiner, Type element,
                          NextVector next) {
  Terms terms(e, combiner, element);
  return terms.decode(
      reduceAxis(e, length, terms.getNeutral(), terms, isExact(combiner, element),
                 [&](const Index &at, Value mask) { return terms.encode(next(at, mask)); }));
}
