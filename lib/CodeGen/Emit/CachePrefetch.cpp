#include "CachePrefetch.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using plan::TiledProductOp;

/// With more rows, the multiplications take so long that the wait for memory hardly counts.
static constexpr int64_t kMostRows = 16;
/// The parts of a head's keys that are fetched side by side. More gain nothing.
static constexpr int64_t kKeyStreams = 4;
/// The microkernel is unrolled once for each stream.
static constexpr int64_t kMostStreams = 16;

/// Each panel of the values is a stream. Zero if their number is not constant.
static int64_t countValueStreams(TiledProductOp mix) {
  return Dim::ceilDiv(mix.getParentOp().getDims().back(), kPanelColumns).getConstant().value_or(0);
}

TiledProductOp CachePrefetch::findPartner(TiledProductOp op, const Target &target) {
  // The microkernel must take one row of one panel in each iteration, as that for AVX2 does. Wider
  // tiles read several streams anyway.
  auto chain = op->getParentOfType<plan::ChainOp>();
  if (!chain || 2 * target.floatMultiplier->geometry.lanes != kPanelColumns)
    return nullptr;
  SmallVector<TiledProductOp> products = collectOps<TiledProductOp>(chain);
  auto streamsState = [](TiledProductOp each) {
    return Access::of(each.getPanels()).getPlace() == plan::Place::State &&
           each.getSchedule().getTilePanels() == 1 && !each.getSchedule().getFewColumns();
  };
  if (products.size() != 2 || !llvm::all_of(products, streamsState))
    return nullptr;
  if (int64_t streams = countValueStreams(products.back()); streams < 1 || streams > kMostStreams)
    return nullptr;
  return op == products.front() ? products.back() : products.front();
}

void CachePrefetch::emit(ArrayRef<Index> matrix, const TileRows &tile, const Strip &strip,
                         const TileOperands &operands,
                         function_ref<void(const TileOperands &)> multiply) {
  if (!partner)
    return multiply(operands);
  Value hasFewRows = e.size(e.shape.end()[-2]).isLess(e.size(kMostRows + 1));
  e.when(
      e.make<arith::AndIOp>(hasFewRows, tile.number.isEqual(0)),
      [&] { multiply(aim(operands, matrix, strip)); }, [&] { multiply(operands); });
}

Value CachePrefetch::locate(ArrayRef<Index> matrix, int64_t ahead) {
  Index number = e.size(0);
  for (auto [coordinate, size] : llvm::zip(matrix, e.shape))
    number = number * size + coordinate;
  // The two nests may count their matrices along different axes.
  Dims grid = partner.getParentOp().getDims();
  grid.pop_back_n(2);
  return e.getAddress(Access::of(partner.getPanels()),
                      e.delinearize((number + ahead).min(product(grid) - 1), grid));
}

TileOperands CachePrefetch::aim(TileOperands operands, ArrayRef<Index> matrix, const Strip &strip) {
  Access next = Access::of(partner.getPanels());
  bool fetchesValues = op.getParentOp()->isBeforeInBlock(partner.getParentOp());
  // In rows of a panel: how far a strip moves each stream on, and how far apart the streams are.
  Dim share, distance;
  if (fetchesValues) {
    operands.prefetchStreams = countValueStreams(partner);
    share = kPanelColumns;
    distance = next.strides.back();
  } else {
    operands.prefetchStreams = kKeyStreams;
    share = Dim::ceilDiv(panels.getIterations(), kKeyStreams);
    distance = share * panels.getStrips();
  }
  operands.prefetch = e.advance(locate(matrix, fetchesValues ? 0 : 1), next.element,
                                strip.number * (share * kPanelColumns));
  operands.prefetchStride = e.size(distance * kPanelColumns * getByteWidth(next.element));
  return operands;
}
