// A chain has one task for all of a token's attention to one head of a cache. With 3 such heads, a
// fourth thread has nothing to do, and of two threads one has twice the other's work. Out of the
// chain, the same nests have tasks for a few keys each, and then for a few columns of the values.

#include "NestBuilder.h"
#include "mlir/IR/IRMapping.h"
#include "quantc/CodeGen/Plan/Passes.h"
#include "quantc/CodeGen/Support/ChoiceLog.h"
#include "quantc/Emitter/SizeTable.h"
#include "quantc/Target/Multiplier.h"
#include "quantc/Target/Target.h"

namespace mlir::qc {
#define GEN_PASS_DEF_SPLITATTENTIONPASS
#include "quantc/CodeGen/Plan/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using plan::ChainOp;
using plan::TiledProductOp;

/// More rows than this give a chain enough row blocks to share.
static constexpr int64_t kMostRows = 16;
/// Attention to keys of this many elements takes as long as the barriers between the nests do.
static constexpr int64_t kBarrierElements = 16384;

/// A size that is positive in the runs in which the threads would wait longer in the chain.
static Dim getSplitCondition(ChainOp chain, TiledProductOp scores) {
  Dim threads = getThreadCount(), matrices = chain.getMatrices().getValue();
  Dim idleThreads = Dim::ceilDiv(matrices, threads) * threads - matrices;
  Dim elements = scores.getParentOp().getDims().back() * scores.getLength().getValue();
  return Dim::min(idleThreads * elements - threads * kBarrierElements,
                  kMostRows + 1 - chain.getRows().getValue());
}

/// Gives the product as many tasks as its columns allow. A row of a tile keeps two registers, since
/// with one each multiply-add would wait for the one before.
static void narrowTasks(TiledProductOp op, const Geometry &geometry) {
  plan::ScheduleAttr old = op.getSchedule();
  Tile tile = {old.getTileRows(), old.getTilePanels()};
  for (const Tile &other : geometry.tiles)
    if (other.panels < tile.panels && other.getColumns() >= 2 * geometry.lanes)
      tile = other;
  op.setScheduleAttr(plan::ScheduleAttr::get(
      op.getContext(), old.getAlgorithm(), tile.rows, tile.panels, /*sweep=*/1, old.getBlockRows(),
      old.getBlockDepth(), old.getEvenTiles(), old.getFewColumns(), old.getPrefetchWeights(),
      old.getPrefetchRows(), /*interleaved=*/false, /*initial_sums=*/false));
}

static void split(ChainOp chain, const Dim &condition, const Geometry &geometry) {
  ImplicitLocOpBuilder builder(chain.getLoc(), chain);
  Dim rows = chain.getRows().getValue();
  IRMapping buffers;
  DenseMap<Value, Dim> matrixBytes;
  for (plan::RowBufferOp buffer : chain.getOps<plan::RowBufferOp>()) {
    Dim bytes = Dim::min(rows, kMostRows) * buffer.getBytes().getValue();
    Access whole = allocate(builder, builder.getI8Type(), {chain.getMatrices().getValue(), bytes});
    buffers.map(buffer, whole.buffer);
    matrixBytes[whole.buffer] = bytes;
  }

  auto branch = plan::IfOp::create(builder, DimAttr::get(chain.getContext(), condition));
  Block &otherwise = branch.getElseRegion().emplaceBlock();
  chain->moveBefore(&otherwise, otherwise.end());
  builder.createBlock(&branch.getThenRegion());
  for (plan::NestOp stage : chain.getOps<plan::NestOp>()) {
    auto nest = cast<plan::NestOp>(builder.clone(*stage, buffers));
    for (plan::ViewOp view : nest.getOps<plan::ViewOp>()) {
      auto bytes = matrixBytes.find(view.getBuffer());
      if (bytes == matrixBytes.end())
        continue;
      Dims matrices(ArrayRef<Dim>(nest.getDims()).drop_back(2));
      matrices.push_back(Dim::floorDiv(bytes->second, getByteWidth(view.getType().getElement())));
      Layout layout = view.getLayout();
      llvm::copy(llvm::drop_end(Layout::contiguous(matrices).strides), layout.strides.begin());
      view.setLayout(layout);
    }
  }
  narrowTasks(collectOps<TiledProductOp>(&builder.getBlock()->back()).front(), geometry);
}

namespace {

struct SplitAttention final : qc::impl::SplitAttentionPassBase<SplitAttention> {
  void runOnOperation() override {
    const Target *target = getTargetOf(getOperation());
    if (!target)
      return signalPassFailure();
    for (ChainOp chain : collectOps<ChainOp>(getOperation())) {
      SmallVector<TiledProductOp> products = collectOps<TiledProductOp>(chain);
      auto readsState = [](TiledProductOp op) {
        return Access::of(op.getPanels()).getPlace() == plan::Place::State;
      };
      if (products.size() != 2 || !llvm::all_of(products, readsState) ||
          &chain.getBody()->back() != products.back().getParentOp())
        continue;
      // A cache may be too short even when it is full.
      Dim mostKeys = products.back().getLength().getValue();
      if (auto capacity = products.back().getDepthCapacity())
        mostKeys = capacity->getValue();
      if ((kBarrierElements - mostKeys * products.front().getLength().getValue())
              .isKnownNonNegative())
        continue;
      Dim condition = getSplitCondition(chain, products.front());
      log.record(chain, "split", "if " + condition.getLabel() + " is positive",
                 "the heads of a cache may be too few for the threads");
      split(chain, condition, target->floatMultiplier->geometry);
    }
  }

  ChoiceLog log{getArgumentName()};
};

} // namespace
