// A chain has one task for all of a token's attention to one head of a cache. With 3 such heads, a
// fourth thread has nothing to do, and of two threads one has twice the other's work. Out of the
// chain, the first product has a task for every few keys. What is left of the chain then gets one
// for every few columns of the values, and each of those computes the softmax for itself. That is
// faster than to fetch its result from another core, after another barrier.

#include "NestBuilder.h"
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
using plan::NestOp;
using plan::TiledProductOp;

/// More rows than this give a chain enough row blocks to share.
static constexpr int64_t kMostRows = 16;
/// Attention to keys of this many elements takes as long as one more barrier does.
static constexpr int64_t kBarrierElements = 16384;

/// A size that is positive in the runs that gain from the split. On average a thread waits in the
/// chain for `idle / threads` of a head's time. Passing scores between threads and repeating the
/// softmax take about a third of that time again, and more with more heads.
static Dim getSplitCondition(ChainOp chain, TiledProductOp scores) {
  Dim threads = getThreadCount(), matrices = chain.getMatrices().getValue();
  Dim idle = Dim::ceilDiv(matrices, threads) * threads - matrices;
  Dim elements = scores.getParentOp().getDims().back() * scores.getLength().getValue();
  Dim gain = (3 * idle - threads) * elements - 3 * threads * kBarrierElements;
  return Dim::min(Dim::min(gain, 3 * idle + 1 - matrices),
                  kMostRows + 1 - chain.getRows().getValue());
}

/// The columns of the values that one task takes. With only one panel, each multiply-add of a few
/// rows would wait for the one before.
static Dim chooseTaskColumns(TiledProductOp mix) {
  NestOp nest = mix.getParentOp();
  Dim width = nest.getDims().back();
  if (nest.getOps<plan::PositionOp>().empty())
    for (int64_t columns : {2 * kPanelColumns, kPanelColumns})
      if (width != 0 && width.divideExactly(columns))
        return columns;
  return width;
}

static void narrowTile(TiledProductOp op, const Geometry &geometry) {
  plan::ScheduleAttr old = op.getSchedule();
  for (const Tile &tile : geometry.tiles)
    if (op.getParentOp().getDims().back() == tile.getColumns())
      op.setScheduleAttr(plan::ScheduleAttr::get(
          op.getContext(), old.getAlgorithm(), tile.rows, tile.panels, /*sweep=*/1,
          old.getBlockRows(), old.getBlockDepth(), old.getEvenTiles(), old.getFewColumns(),
          old.getPrefetchWeights(), old.getPrefetchRows(), /*interleaved=*/false,
          old.getInitialSums()));
}

/// Gives a stage `parts` matrices for each that it has. The last stage divides its columns among
/// them, and the others repeat their work.
static void addParts(NestOp stage, const Dim &parts, const Dim &columns) {
  bool isLast = !stage->getNextNode();
  Dims shape = stage.getDims();
  shape.insert(shape.end() - 2, parts);
  if (isLast)
    shape.back() = columns;
  stage.setShapeAttr(DimsAttr::fromDims(stage.getContext(), shape));
  for (plan::ViewOp view : stage.getOps<plan::ViewOp>()) {
    Layout layout = view.getLayout();
    layout.strides.insert(layout.strides.end() - 2, isLast ? layout.strides.back() * columns : 0);
    view.setLayout(layout);
  }
}

/// Moves a row buffer to the arena, where it holds the rows of all matrices.
static void moveToArena(ImplicitLocOpBuilder &builder, plan::RowBufferOp buffer) {
  auto chain = cast<ChainOp>(buffer->getParentOp());
  Dim bytes = Dim::min(chain.getRows().getValue(), kMostRows) * buffer.getBytes().getValue();
  for (Operation *user : buffer->getUsers()) {
    auto view = cast<plan::ViewOp>(user);
    Dims matrices = view.getParentOp().getDims();
    matrices.pop_back();
    matrices.back() = Dim::floorDiv(bytes, getByteWidth(view.getType().getElement()));
    Layout layout = view.getLayout();
    llvm::copy(llvm::drop_end(Layout::contiguous(matrices).strides), layout.strides.begin());
    view.setLayout(layout);
  }
  buffer.replaceAllUsesWith(
      allocate(builder, builder.getI8Type(), {chain.getMatrices().getValue(), bytes}).buffer);
  buffer.erase();
}

static void split(ChainOp whole, const Dim &condition, const Geometry &geometry) {
  ImplicitLocOpBuilder builder(whole.getLoc(), whole);
  auto branch = plan::IfOp::create(builder, DimAttr::get(whole.getContext(), condition));
  Block &otherwise = branch.getElseRegion().emplaceBlock();
  whole->moveBefore(&otherwise, otherwise.end());
  builder.createBlock(&branch.getThenRegion());
  auto chain = cast<ChainOp>(builder.clone(*whole));

  SmallVector<TiledProductOp> products = collectOps<TiledProductOp>(chain);
  NestOp scores = products.front().getParentOp();
  builder.setInsertionPoint(branch);
  for (plan::ViewOp view : scores.getOps<plan::ViewOp>())
    if (auto buffer = view.getBuffer().getDefiningOp<plan::RowBufferOp>())
      moveToArena(builder, buffer);
  scores->moveBefore(chain);

  Dim width = products.back().getParentOp().getDims().back();
  Dim columns = chooseTaskColumns(products.back()), parts = Dim::floorDiv(width, columns);
  for (NestOp stage : chain.getOps<NestOp>())
    addParts(stage, parts, columns);
  chain.setMatricesAttr(DimAttr::get(chain.getContext(), chain.getMatrices().getValue() * parts));
  narrowTile(products.back(), geometry);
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
          *chain.getOps<NestOp>().begin() != products.front().getParentOp() ||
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
