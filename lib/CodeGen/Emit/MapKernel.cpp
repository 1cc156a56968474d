#include "Kernels.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

/// A long axis is cut into tasks of this many elements, so that threads can share it.
static constexpr int64_t kTaskElements = 4096;

void codegen::emitMap(NestEmitter &e) {
  Dims grid = e.shape;
  Dim length = std::exchange(grid.back(), Dim::ceilDiv(grid.back(), kTaskElements));
  e.forEachTask(grid, [&](SmallVector<Index> point) {
    Index begin = grid.back() == 1 ? e.size(0) : point.back() * kTaskElements;
    e.forEachVector({begin, (begin + kTaskElements).min(length), length, e.getWidest()},
                    [&](const Index &at, Value mask) {
                      point.back() = at;
                      e.finishPoints({point, point.size() - 1, mask});
                    });
  });
}
