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

Dim codegen::getBlockRows(const Dim &allRows, const Dim &tileRows, int64_t mostTiles,
                          const Dim &tasksPerBlock, SizeTable &sizes) {
  Dim blocks = Dim::max(Dim::ceilDiv(countWantedTasks(sizes), tasksPerBlock), 1);
  Dim tiles = Dim::min(Dim::ceilDiv(allRows, blocks * tileRows), mostTiles);
  return sizes.abbreviate("block_rows", Dim::max(tiles, 1) * tileRows);
}

Dim codegen::getBlockRows(plan::ChainOp chain, SizeTable &sizes) {
  BlockSteps steps(chain, sizes);
  if (steps.mostSteps == 1)
    return steps.step;
  return getBlockRows(chain.getMatrices().getValue() * chain.getRows().getValue(), steps.step,
                      steps.mostSteps, /*tasksPerBlock=*/1, sizes);
}
