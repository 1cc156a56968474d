#include "quantc/Target/Multiplier.h"

using namespace mlir;
using namespace mlir::qc;

Index RowLayout::getSegmentOffset(Emitter &e, const Index &segment) const {
  Index offset = e.size(0);
  for (auto [position, stride] : llvm::zip(e.delinearize(segment, segmentShape), segmentStrides))
    offset = offset + position * stride;
  return offset;
}

/// A sum of this many products of bytes cannot leave 32 bits.
static constexpr int64_t kSafeDepth = 32768;

void TileEmitter::sum(const Index &height, const TileOperands &whole) {
  if (!setup.hasInt64Sums)
    return callMicrokernel(height, whole);
  const Panels &panels = setup.panels;
  Type byte = e.getI8Type(), i32 = e.getI32Type(), i64 = e.getI64Type();
  int64_t columns = panels.tile.getColumns();
  TileOperands range = whole;
  range.sums = e.allocate(i32, panels.tile.rows * columns);
  range.sumsStride = columns;
  int64_t longest = kSafeDepth / panels.getIterationDepth();
  Index iterations = e.size(panels.getIterations());
  // Even a depth of zero has a first range, which sets the sums.
  e.loop(e.size(0), e.size(Dim::max(panels.getIterations(), 1)), longest, [&](const Index &first) {
    Index depth = first * panels.getIterationDepth();
    range.lhs = e.advance(whole.lhs, byte, depth);
    range.panels = e.advance(whole.panels, byte, depth * kPanelColumns);
    range.iterations = (iterations - first).min(longest);
    callMicrokernel(height, range);
    e.loop(e.size(0), height, 1, [&](const Index &row) {
      auto narrow = VectorType::get(columns, i32), wide = VectorType::get(columns, i64);
      Value total = e.advance(whole.sums, i64, row * whole.sumsStride);
      Value part =
          e.make<arith::ExtSIOp>(wide, e.load(narrow, e.advance(range.sums, i32, row * columns)));
      e.when(
          first.isEqual(0), [&] { e.store(part, total); },
          [&] { e.store(e.make<arith::AddIOp>(e.load(wide, total), part), total); });
    });
  });
}
