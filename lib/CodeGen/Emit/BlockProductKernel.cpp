// The loops around the tiles of a product with weights in blocks.

#include "Kernels.h"

#include "quantc/Target/BlockTile.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

/// These rows stay in the cache while each strip of the weights passes them once.
static constexpr int64_t kTaskRows = 128;

void codegen::emitAnchor(NestEmitter &e, plan::BlockProductOp op) {
  const CodeDot &dot = *e.target.codeDot;
  size_t rowAxis = e.shape.size() - 2;
  const Dim &rows = e.shape[rowAxis], &columns = e.shape.back();
  Access lhs = Access::of(op.getRows());
  int64_t width = dot.tile.getColumns();
  BlockTile tile = {dot,
                    op.getBits(),
                    op.getBlockSize(),
                    plan::getPackedBlockBytes(op.getBlockSize(), op.getInteger()),
                    op.getInteger(),
                    op.getZeroPoints() ? Access::of(op.getZeroPoints()).element : Type(),
                    op.getShared()};
  Value sums = e.allocate(e.getF32Type(), dot.tile.rows * width);

  Dims grid(ArrayRef(e.shape).drop_back(2));
  grid.append({Dim::ceilDiv(rows, kTaskRows), Dim::ceilDiv(columns, width)});
  e.forEachTask(grid, [&](SmallVector<Index> corner) {
    Index panel = corner.back() * dot.tile.panels;
    Index begin = corner[rowAxis] * kTaskRows, end = (begin + kTaskRows).min(rows);
    corner.back() = corner.back() * width;
    auto start = [&](Value view) { return view ? e.getAddress(Access::of(view), {}) : Value(); };
    e.loop(begin, end, dot.tile.rows, [&](const Index &row) {
      Index height = (end - row).min(dot.tile.rows);
      // There is a microkernel for each power of two, and a tile of 7 rows calls those for 4, 2
      // and 1.
      for (int64_t part = dot.tile.rows; part > 0; part /= 2) {
        if (rows.getConstant().value_or(part) < part)
          continue;
        e.when(Index(e, e.make<arith::AndIOp>(height, e.size(part))).isEqual(part), [&] {
          Index first(e, e.make<arith::AndIOp>(height, e.size(-2 * part)));
          corner[rowAxis] = row + first;
          tile.multiply(e, part,
                        {e.getAddress(lhs, corner), e.size(lhs.strides[rowAxis]),
                         start(op.getCodes()), start(op.getScales()), start(op.getZeroPoints()),
                         e.size(op.getBlocks()), panel,
                         e.size(Dim::ceilDiv(columns, kCodePanelColumns) - 1),
                         e.advance(sums, e.getF32Type(), first * width)});
        });
      }
      corner[rowAxis] = row;
      e.finishTile(corner, height, sums, width);
    });
  });
}
