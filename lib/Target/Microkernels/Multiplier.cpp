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
  auto forEachSum = [&](function_ref<Value(const Index &, Value address)> compute) {
    e.loop(e.size(0), height * columns, kLanes, [&](const Index &at) {
      Value address = e.advance(whole.sums, i64, at / columns * whole.sumsStride + at % columns);
      e.store(compute(at, address), address);
    });
  };
  forEachSum([&](const Index &, Value) { return e.constant(e.getVectorType(i64), 0); });

  TileOperands range = whole;
  range.sums = e.allocate(i32, panels.tile.rows * columns);
  range.sumsStride = columns;
  int64_t longest = kSafeDepth / panels.getIterationDepth();
  Index iterations = e.size(panels.getIterations());
  e.loop(e.size(0), iterations, longest, [&](const Index &first) {
    Index depth = first * panels.getIterationDepth();
    range.lhs = e.advance(whole.lhs, byte, depth);
    range.panels = e.advance(whole.panels, byte, depth * kPanelColumns);
    range.iterations = (iterations - first).min(longest);
    callMicrokernel(height, range);
    forEachSum([&](const Index &at, Value address) {
      Value narrow = e.load(e.getVectorType(i32), e.advance(range.sums, i32, at));
      Value wide = e.make<arith::ExtSIOp>(e.getVectorType(i64), narrow);
      return e.make<arith::AddIOp>(e.load(wide.getType(), address), wide);
    });
  });
}
