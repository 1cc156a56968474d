#include "RowBlocks.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

Dim codegen::countWantedTasks(SizeTable &sizes) {
  // With several tasks each, a thread that finishes early can take over from another.
  constexpr int64_t kTasksPerThread = 4;
  return sizes.abbreviate("wanted_tasks",
                          kTasksPerThread * getThreadCount() * Dim::min(getThreadCount() - 1, 1));
}

/// The least height that needs no more tiles than `most` does. For 7 rows and at most 6, that is 4.
static Dim evenOut(const Dim &rows, int64_t most) {
  return Dim::max(Dim::ceilDiv(rows, Dim::ceilDiv(rows, most)), 1);
}

namespace {

/// A chain's row block has from one to `mostSteps` times `step` rows.
struct BlockSteps {
  BlockSteps(plan::ChainOp chain, SizeTable &sizes) {
    SmallVector<plan::ScheduleAttr> schedules;
    chain.walk([&](plan::TiledProductOp op) { schedules.push_back(op.getSchedule()); });
    int64_t common = 1;
    for (plan::ScheduleAttr schedule : schedules)
      common = std::lcm(common, schedule.getTileRows());
    mostSteps = llvm::divideCeilSigned(chain.getBlockRows(), common);
    // If all products have the same tile, the step is that tile, evened out. So two threads get 10
    // and 9 of 19 rows, and not 12 and 7.
    bool isEven = !schedules.empty() && llvm::all_of(schedules, [&](plan::ScheduleAttr schedule) {
      return schedule.getEvenTiles() && schedule.getTileRows() == common;
    });
    step = isEven ? sizes.abbreviate("tile_rows", evenOut(chain.getRows().getValue(), common))
                  : common;
  }

  Dim step;
  int64_t mostSteps;
};

} // namespace

Dim codegen::getTileRows(plan::TiledProductOp op, SizeTable &sizes) {
  int64_t most = op.getSchedule().getTileRows();
  if (!op.getSchedule().getEvenTiles())
    return most;
  Dim rows = op.getParentOp().getDims().end()[-2];
  auto chain = op->getParentOfType<plan::ChainOp>();
  if (!chain)
    return sizes.abbreviate("tile_rows", evenOut(rows, most));
  // A tile that suits both the lowest row block and the highest does not depend on the threads, and
  // may then be a constant.
  BlockSteps steps(chain, sizes);
  auto evenOutIn = [&](const Dim &blockRows) { return evenOut(Dim::min(rows, blockRows), most); };
  Dim tileRows = evenOutIn(steps.step);
  if (tileRows != evenOutIn(steps.step * steps.mostSteps))
    tileRows = evenOutIn(getBlockRows(chain, sizes));
  return sizes.abbreviate("tile_rows", tileRows);
}

static Dim cutRows(const Dim &allRows, const Dim &blocks, const Dim &tileRows, int64_t mostTiles,
                   SizeTable &sizes) {
  Dim tiles = Dim::min(Dim::ceilDiv(allRows, blocks * tileRows), mostTiles);
  return sizes.abbreviate("block_rows", Dim::max(tiles, 1) * tileRows);
}

/// Threads that divide the rows mostly read what they wrote themselves, but each reads all the
/// weights. Those that divide the columns fetch activations from each other's caches, which costs
/// several times as much for each element. This is the fewest rows for a thread at which the
/// former pays.
static Dim countOwnRows(plan::TiledProductOp op) {
  constexpr int64_t kCostOfSharing = 6;
  Dim depth = op.getLength().getValue() * product(op.getSegments().toDims());
  Dim columns = op.getParentOp().getDims().back();
  return Dim::floorDiv(depth * columns, (depth + columns) * kCostOfSharing) + 1;
}

Dim codegen::getBlockRows(plan::TiledProductOp op, const Dim &allRows, const Dim &tileRows,
                          const Dim &tasksPerBlock, SizeTable &sizes) {
  plan::ScheduleAttr schedule = op.getSchedule();
  int64_t mostTiles =
      schedule.getBlockRows() / tileRows.getConstant().value_or(schedule.getTileRows());
  Dim blocks = Dim::max(Dim::ceilDiv(countWantedTasks(sizes), tasksPerBlock), 1);
  // So many threads get equal numbers of whole blocks.
  Dim owners = sizes.abbreviate(
      "row_owners",
      Dim::max(Dim::min(Dim::floorDiv(allRows, Dim::max(countOwnRows(op), 2 * tileRows)),
                        getThreadCount()),
               1));
  Dim needed = Dim::ceilDiv(allRows, mostTiles * tileRows) * Dim::min(owners - 1, 1);
  blocks = sizes.abbreviate("row_blocks", Dim::ceilDiv(Dim::max(blocks, needed), owners) * owners);
  return cutRows(allRows, blocks, tileRows, mostTiles, sizes);
}

Dim codegen::getBlockRows(plan::ChainOp chain, SizeTable &sizes) {
  BlockSteps steps(chain, sizes);
  if (steps.mostSteps == 1)
    return steps.step;
  return cutRows(chain.getMatrices().getValue() * chain.getRows().getValue(),
                 Dim::max(countWantedTasks(sizes), 1), steps.step, steps.mostSteps, sizes);
}
