#include "Prefetcher.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

Prefetcher::Prefetcher(Emitter &e, plan::TiledProductOp op, const Panels &panels,
                       const Dim &tileRows)
    : e(e), schedule(op.getSchedule()), lhs(Access::of(op.getLhs())),
      rhs(Access::of(op.getPanels())), panels(panels), tileRows(tileRows),
      iterations(panels.getIterations() * panels.segments),
      allRows(product(ArrayRef<Dim>(op.getParentOp().getDims()).drop_back())) {
  // A strip of several panels is several streams already, and floats wait for their arithmetic.
  bool isOneStream = panels.packed && panels.packed->isInteger && panels.tile.panels == 1 &&
                     schedule.getSweep() == 1 && schedule.getPrefetchWeights();
  int64_t strips = panels.getStrips().getConstant().value_or(0);
  if (isOneStream && strips % 2 == 0 && allRows.getConstant().value_or(1) == 1 &&
      !op.getIndices() && !op->getParentOfType<plan::ChainOp>())
    stripsInHalf = strips / 2;
}

Index Prefetcher::orderSweep(const Index &task) {
  if (!mayAlternate())
    return task;
  Index alternating = task % 2 * stripsInHalf + task / 2;
  return {e, e.select(e.size(allRows).isEqual(1), alternating, task)};
}

void Prefetcher::emitAlternating(const Strip &strip, const TileOperands &operands,
                                 function_ref<void(const TileOperands &)> multiply) {
  auto alternate = [&] {
    Dim stripBytes = panels.getStripElements(), halfBytes = stripBytes * stripsInHalf;
    Index inFirstHalf = strip.number / stripsInHalf * (Dim::floorDiv(stripBytes, 2) - halfBytes);
    TileOperands aimed = operands;
    aimed.prefetch = e.advance(strip.panels, e.getI8Type(), inFirstHalf + stripBytes);
    aimed.prefetchStride = e.size(halfBytes);
    aimed.prefetchStreams = 2;
    multiply(aimed);
  };
  if (allRows == 1)
    return alternate();
  e.when(e.size(allRows).isEqual(1), alternate, [&] { multiply(operands); });
}

/// The tiles of a task have equal shares. Those of packed weights are not evened out, so there a
/// share goes by the tile's height.
Prefetcher::Prefetch Prefetcher::fetchStrip(const RowBlock &block, const TileRows &tile,
                                            Value next) {
  int64_t bits = panels.packed ? panels.packed->bits : 8 * getByteWidth(rhs.element);
  int64_t iterationBytes = panels.getIterationDepth() * panels.tile.getColumns() * bits / 8;
  Index parts = panels.packed ? block.lines * block.rows : block.countTiles(tileRows);
  Index part = (parts + (iterationBytes - 1)) / parts;
  Index earlier = panels.packed ? tile.firstRow : tile.number;
  return {e.advance(next, e.getI8Type(), earlier * part * iterations),
          panels.packed ? part * tile.height : part};
}

/// The strips of a sweep share the work of fetching the next tile's rows. Of a window only the
/// last segment is new, since the lines before have read the others.
Prefetcher::Prefetch Prefetcher::fetchNextRows(const TileRows &tile, const Strip &strip) {
  Dim elements = lhs.strides.end()[-2] * tileRows;
  Dim stride =
      Dim::min(Dim::ceilDiv(elements * getByteWidth(lhs.element), iterations * schedule.getSweep()),
               QC_ALIGNMENT);
  Index segment = tile.operands.layout.getSegmentOffset(e, e.size(panels.segments - 1));
  Value next = e.advance(tile.operands.lhs, lhs.element, segment + elements);
  Index share = strip.column / panels.tile.getColumns() * (stride * iterations);
  return {e.advance(next, e.getI8Type(), share), e.size(stride)};
}

/// If the schedule asks for both, only the first row block fetches weights. They are cached then.
Prefetcher::Prefetch Prefetcher::fetch(const RowBlock &block, const TileRows &tile,
                                       const Strip &strip) {
  Value next =
      e.advance(strip.panels, rhs.element, e.size(panels.getStripElements() * schedule.getSweep()));
  if (!schedule.getPrefetchRows())
    return schedule.getPrefetchWeights() ? fetchStrip(block, tile, next) : Prefetch();
  Prefetch ofRows = fetchNextRows(tile, strip);
  if (!schedule.getPrefetchWeights())
    return ofRows;
  Prefetch ofSweep = fetchStrip(block, tile, next);
  Value isFirstBlock = llvm::accumulate(block.batch, block.firstRow).isEqual(0);
  return {e.select(isFirstBlock, ofSweep.first, ofRows.first),
          e.select(isFirstBlock, ofSweep.second, ofRows.second)};
}
