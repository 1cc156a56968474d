#include "ChainKernel.h"

#include "EmitNest.h"
#include "RowBlocks.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

namespace {

/// A kernel of its own, which the chain calls as the runtime would.
struct Stage {
  plan::NestOp nest;
  SetVector<Value> buffers = {};
  EmittedKernel kernel = {};
};

} // namespace

FailureOr<EmittedKernel> codegen::emitChain(FunctionLibrary &library, const Target &target,
                                            plan::ChainOp chain, ValueRange buffers) {
  std::vector<Stage> stages;
  Dim stageBytes = 0;
  for (plan::NestOp nest : chain.getOps<plan::NestOp>()) {
    Stage &stage = stages.emplace_back(Stage{nest});
    getUsedValuesDefinedAbove(nest->getRegions(), stage.buffers);
    FailureOr<EmittedKernel> kernel = emitNest(library, target, nest, stage.buffers.getArrayRef());
    if (failed(kernel))
      return failure();
    stage.kernel = *kernel;
    stageBytes = Dim::max(stageBytes, kernel->scratchBytes);
  }

  // The scratch memory holds the row buffers, and then what a stage needs for itself.
  Dim blockRows = getBlockRows(chain, library.getSizes());
  // A microkernel that stores into a row buffer may store a whole tile where fewer rows are left.
  int64_t spareRows = 0;
  chain.walk([&](plan::TiledProductOp op) {
    spareRows = std::max(spareRows, op.getSchedule().getTileRows() - 1);
  });
  DenseMap<Value, Dim> offsets;
  Dim rowBytes = 0;
  for (plan::RowBufferOp buffer : chain.getOps<plan::RowBufferOp>()) {
    offsets[buffer] = rowBytes;
    Dim bytes = buffer.getBytes().getValue() * (blockRows + spareRows) + QC_OVERREAD;
    rowBytes = rowBytes + Dim::ceilDiv(bytes, QC_ALIGNMENT) * QC_ALIGNMENT;
  }
  KernelEmitter e(library, chain.getLoc(), "chain", buffers);
  e.reserveScratch(rowBytes + stageBytes);

  Dim rows = chain.getRows().getValue();
  Dims grid = {chain.getMatrices().getValue(), Dim::ceilDiv(rows, blockRows)};
  e.forEachTask(grid, [&](ArrayRef<Index> task) {
    Index firstRow = task[1] * blockRows;
    // A stage counts rows from the start of the matrix, not of the row block.
    auto locate = [&](Value buffer) {
      auto rowBuffer = buffer.getDefiningOp<plan::RowBufferOp>();
      if (!rowBuffer)
        return e.getBuffer(buffer);
      return e.advance(e.getScratch(), e.getI8Type(),
                       e.size(offsets.at(buffer)) - firstRow * rowBuffer.getBytes().getValue());
    };
    for (Stage &stage : stages) {
      Value arguments = e.allocate(e.getPointerType(), llvm::size(stage.buffers));
      for (auto [index, buffer] : llvm::enumerate(stage.buffers))
        e.store(locate(buffer),
                e.advance(arguments, e.getI64Type(), e.size(static_cast<int64_t>(index))));

      // The tasks of a product take a row block, and those of other kernels one row.
      Index begin = task[0] * grid[1] + task[1], end = begin + 1;
      if (stage.nest.getOps<plan::TiledProductOp>().empty()) {
        begin = task[0] * rows + firstRow;
        end = begin + (e.size(rows) - firstRow).min(blockRows);
      }
      size_t rowAxes = stage.nest.getShape().getElements().size() - 1;
      Dim tasksInRow = product(ArrayRef(stage.kernel.grid).drop_front(rowAxes));
      e.when(e.size(0).isLess(e.size(tasksInRow)), [&] {
        Value scratch = e.advance(e.getScratch(), e.getI8Type(), e.size(rowBytes));
        Value status = e.make<func::CallOp>(
            stage.kernel.function,
            ValueRange{e.getSizeList(), arguments, scratch, begin * tasksInRow, end * tasksInRow});
        e.failIf(e.make<arith::TruncIOp>(e.getI1Type(), status));
      });
    }
  });
  return e.finishKernel();
}
