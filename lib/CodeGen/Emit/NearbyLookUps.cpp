#include "NearbyLookUps.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "quantc/Emitter/Shuffles.h"
#include "quantc/Target/LanePermute.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using arith::CmpIPredicate;

static Value choose(Emitter &e, Value condition, Type type, function_ref<Value()> then,
                    function_ref<Value()> otherwise) {
  auto op = scf::IfOp::create(e, type, condition, /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(e);
  e.setInsertionPointToEnd(op.thenBlock());
  scf::YieldOp::create(e, then());
  e.setInsertionPointToEnd(op.elseBlock());
  scf::YieldOp::create(e, otherwise());
  return op.getResult(0);
}

static Value isBelow(Emitter &e, Value numbers, int64_t limit) {
  return e.make<arith::CmpIOp>(CmpIPredicate::ult, numbers,
                               e.constant(numbers.getType(), static_cast<double>(limit)));
}

Value codegen::lookUpNearby(NestEmitter &e, Type element, Value table, const Dim &count,
                            Value indices, function_ref<Value()> gather) {
  if (!canPermuteLanes(e.target.machine, element) || (count - kLanes).isKnownNegative())
    return gather();
  auto getIndex = [&](int64_t lane) { return Index(e, e.make<vector::ExtractOp>(indices, lane)); };
  // Each part's window starts at the lower of its first and last index, and stays in the table.
  Index lastStart = e.size(count) + -kLanes;
  auto getStart = [&](int64_t first) {
    Index lower = getIndex(first).min(getIndex(first + kLanes - 1));
    return e.make<arith::MaxSIOp>(lower.min(lastStart), e.size(0));
  };
  auto mapParts = [&](auto compute) {
    Emitter::Values parts;
    for (int64_t first = 0; first < e.getLanes(); first += kLanes) {
      Value start = getStart(first), part = takeLanes(e, indices, first, kLanes);
      parts.push_back(compute(start, e.make<arith::SubIOp>(part, e.splat(start, kLanes))));
    }
    return parts;
  };

  // Testing two indices first lets scattered ones reach the gather at little cost.
  Value mayFit = e.make<arith::AndIOp>(
      isBelow(e, getIndex(0) - getIndex(kLanes - 1) + kLanes, int64_t{2} * kLanes),
      e.size(kLanes - 1).isLess(e.size(count)));
  auto allFit = [&] {
    Emitter::Values parts = mapParts([](Value, Value offsets) { return offsets; });
    Value bits = llvm::accumulate(llvm::drop_begin(parts), parts.front(),
                                  [&](Value a, Value b) { return e.make<arith::OrIOp>(a, b); });
    return e.make<vector::ReductionOp>(vector::CombiningKind::AND, isBelow(e, bits, kLanes));
  };
  auto permute = [&] {
    return joinLanes(e, mapParts([&](Value start, Value offsets) {
                       Value window = e.load(VectorType::get(kLanes, element),
                                             e.advance(table, element, start));
                       return permuteLanes(e, e.target.machine, window, offsets);
                     }));
  };
  Value fit = choose(e, mayFit, e.getI1Type(), allFit, [&] { return mayFit; });
  return choose(e, fit, e.getVectorType(element), permute, gather);
}
