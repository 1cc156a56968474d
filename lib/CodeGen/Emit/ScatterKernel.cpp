#include "Kernels.h"
#include "Pointwise.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

/// One task takes all the updates, since several may meet in a row and their order matters.
void codegen::emitAnchor(NestEmitter &e, plan::ScatterOp op) {
  Access result = Access::of(op.getInto());
  const Dim &width = e.shape[1];
  e.forEachTask(Dim::min(width, 1), [&](ArrayRef<Index>) {
    e.loop(e.size(0), e.size(e.shape[0]), 1, [&](const Index &update) {
      auto [row, isValid] = e.checkIndex(e.evaluate(op.getIndex(), {{update, e.size(0)}, 1, {}}),
                                         op.getRows().getValue());
      e.when(isValid, [&, &row = row] {
        e.forEachVector({e.size(0), e.size(width), width}, [&](const Index &at, Value mask) {
          Points place = {{row, at}, 1, mask};
          Value old = e.read(result, place);
          Value next = e.evaluate(op.getUpdate(), {{update, at}, 1, mask});
          e.write(result, place, emitCombine(e, op.getCombiner(), result.element, old, next));
        });
      });
    });
  });
}
