#include "Kernels.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Values = Emitter::Values;

/// One task does it all, since each position's place depends on those before.
void codegen::emitAnchor(NestEmitter &e, plan::FindOp op) {
  Access result = Access::of(op.getInto());
  const Dim &length = e.shape.front();
  Index room = e.size(op.getCount().getValue());
  e.forEachTask(Dim(1), [&](ArrayRef<Index>) {
    auto listVector = [&](const Index &at, Value mask, ValueRange before) {
      Value truths = e.evaluate(op.getInput(), {{at}, 0, mask});
      if (mask)
        truths = e.make<arith::AndIOp>(truths, mask);
      Value bits = e.make<arith::ExtUIOp>(
          e.getI64Type(), e.make<LLVM::BitcastOp>(e.getIntegerType(kLanes), truths));
      Index first(e, before.front());
      Index end = (first + Index(e, e.make<math::CtPopOp>(bits))).min(room);
      e.loop(first, end, 1, bits, [&](const Index &place, ValueRange left) {
        Index pending(e, left.front());
        e.writeOne(result, place, at + Index(e, e.make<math::CountTrailingZerosOp>(pending)));
        return Values{e.make<arith::AndIOp>(pending, pending + -1)};
      });
      return Values{end};
    };
    Values found =
        e.forEachVector({e.size(0), e.size(length), length}, Value(e.size(0)), listVector);
    e.loop({e, found.front()}, room, 1,
           [&](const Index &place) { e.writeOne(result, place, e.size(-1)); });
  });
}
