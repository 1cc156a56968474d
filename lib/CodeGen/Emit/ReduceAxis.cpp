#include "ReduceAxis.h"

#include "Pointwise.h"
#include "quantc/Emitter/Shuffles.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Values = Emitter::Values;

bool codegen::isExact(Combiner combiner, Type element) {
  return !element.isF32() || combiner == Combiner::Min || combiner == Combiner::Max;
}

Value codegen::reduceAxis(NestEmitter &e, const Dim &length, Value initial,
                          function_ref<Value(Value, Value)> combine, bool inAnyOrder,
                          NextVector next) {
  Values lanes = e.forEachVector({e.size(0), e.size(length), length, e.getWidest()}, initial,
                                 [&](const Index &at, Value mask, ValueRange old) {
                                   Value vector = next(at, mask);
                                   Values parts;
                                   for (int64_t first = 0; first < e.getLanes(); first += kLanes)
                                     parts.push_back(takeLanes(e, vector, first, kLanes));
                                   // If the total comes last, an iteration waits for only one
                                   // operation of the one before.
                                   parts.insert(inAnyOrder ? parts.end() : parts.begin(), old[0]);
                                   Value total = parts.front();
                                   for (Value part : llvm::drop_begin(parts))
                                     total = combine(total, part);
                                   return Values{mask ? e.select(mask, total, old[0]) : total};
                                 });
  return e.reduceLanes(lanes[0], combine);
}

Value codegen::reduceAxis(NestEmitter &e, const Dim &length, Combiner combiner, Type element,
                          NextVector next) {
  return reduceAxis(
      e, length, emitNeutral(e, combiner, element),
      [&](Value a, Value b) { return emitCombine(e, combiner, element, a, b); },
      isExact(combiner, element), next);
}
