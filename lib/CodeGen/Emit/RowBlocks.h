// Turns a schedule's limits into the heights of tiles and row blocks. These depend on the rows and
// the threads of a run, so each is a formula that the runtime evaluates.

#ifndef QUANTC_LIB_CODEGEN_EMIT_ROWBLOCKS_H
#define QUANTC_LIB_CODEGEN_EMIT_ROWBLOCKS_H

#include "RowGroups.h"
#include "quantc/CodeGen/Dialect/Ops.h"
#include "quantc/Emitter/SizeTable.h"

namespace mlir::qc::codegen {

/// The rows of a product's task.
struct RowBlock {
  Index countTilesInLine(const Dim &tileRows) const { return (rows + (tileRows - 1)) / tileRows; }
  Index countTiles(const Dim &tileRows) const { return countTilesInLine(tileRows) * lines; }

  /// The first line's coordinates on the axes before the rows.
  SmallVector<Index> batch;
  /// The same rows are taken from each line.
  Index lines, firstRow, rows;
  /// Set if the product has indices. The block then has one line, and no coordinates.
  std::optional<RowGroups::Group> group = std::nullopt;
};

/// The number of tasks that keeps a run's threads busy. It is zero for a single thread.
Dim countWantedTasks(SizeTable &sizes);

/// The rows of each tile of the product but the last, which may have fewer.
Dim getTileRows(plan::TiledProductOp op, SizeTable &sizes);

/// The rows of a row block, for a product outside a chain. These are whole tiles: up to
/// the schedule's limit, but few enough for `allRows` to give the threads their tasks, at
/// `tasksPerBlock` for each block.
Dim getBlockRows(plan::TiledProductOp op, const Dim &allRows, const Dim &tileRows,
                 const Dim &tasksPerBlock, SizeTable &sizes);

/// The rows of a chain's row block, which are whole tiles of each of its products.
Dim getBlockRows(plan::ChainOp chain, SizeTable &sizes);

} // namespace mlir::qc::codegen

#endif
