#include "KernelEmitter.h"
#include "Pointwise.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

/// One task takes all the updates, since several may meet in a row and their order matters.
void codegen::emitScatter(KernelEmitter &e) {
  const Kernel &kernel = e.kernel;
  const Term &term = kernel.terms.back();
  auto op = cast<ScatterOp>(term.op);
  const Dim &width = kernel.shape[1];
  e.forEachTask(Dim::min(width, 1), [&](ArrayRef<Index>) {
    e.loop(e.size(0), e.size(kernel.shape[0]), 1, [&](const Index &update) {
      auto [rows, isValid] = e.readIndices(term, getDims(op).front(), {{update, e.size(0)}, 1, {}});
      Index row(e, e.make<vector::ExtractOp>(rows, 0));
      e.when(e.make<vector::ExtractOp>(isValid, 0), [&] {
        e.forEachVector({e.size(0), e.size(width), width}, [&](const Index &at, Value mask) {
          Points place = {{row, at}, 1, mask};
          Value old = e.read(kernel.result, place);
          Value next = e.evaluate(term.operands[1], {{update, at}, 1, mask});
          e.write(kernel.result, place,
                  emitCombine(e, op.getCombiner(), kernel.result.element, old, next));
        });
      });
    });
  });
}
