// Calls the stages of a chain in turn, for each block of rows.

#include "KernelEmitter.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

void codegen::emitChain(KernelEmitter &e) {
  const Kernel &chain = e.kernel;
  auto steps = llvm::map_to_vector<0>(chain.stages, [&](const Kernel &stage) {
    return emitKernel(e.getContext(), stage, e.getSizeTable(), e.library);
  });

  // The scratch memory holds the blocks, and then what a stage needs for itself.
  DenseMap<const Buffer *, Dim> blockOffsets;
  Dim blockBytes = 0, stageBytes = 0;
  for (const Kernel &stage : ArrayRef(chain.stages).drop_back()) {
    const Buffer *block = stage.result.buffer;
    blockOffsets[block] = blockBytes;
    blockBytes =
        blockBytes +
        Dim::ceilDiv(block->bytes * chain.blockRows + QC_OVERREAD, QC_ALIGNMENT) * QC_ALIGNMENT;
  }
  for (const Step &step : steps)
    stageBytes = Dim::max(stageBytes, step.scratchBytes);
  Value scratch = e.useScratch(blockBytes + stageBytes);

  const Dim &rows = chain.shape[chain.shape.size() - 2];
  Dims grid = {product(ArrayRef(chain.shape).drop_back(2)), Dim::ceilDiv(rows, chain.blockRows)};
  e.forEachTask(grid, [&](ArrayRef<Index> task) {
    Index firstRow = task[1] * chain.blockRows;
    // A stage counts rows from the start of the matrix, not of the block.
    auto locate = [&](const Buffer *buffer) {
      if (!blockOffsets.contains(buffer))
        return e.getBuffer(buffer);
      return e.advance(scratch, e.getI8Type(),
                       e.size(blockOffsets.at(buffer)) - firstRow * buffer->bytes);
    };
    for (size_t number = 0; number < steps.size(); ++number) {
      const Kernel &stage = chain.stages[number];
      const Step &step = steps[number];
      Value arguments = e.allocate(e.getPointerType(), llvm::size(step.arguments));
      for (auto [index, buffer] : llvm::enumerate(step.arguments))
        e.store(locate(buffer),
                e.advance(arguments, e.getI64Type(), e.size(static_cast<int64_t>(index))));

      // The tasks of a product take a block of rows, and those of other kernels one row.
      Index begin = task[0] * grid[1] + task[1], end = begin + 1;
      if (stage.kind != Kernel::Kind::Product) {
        begin = task[0] * rows + firstRow;
        end = begin + (e.size(rows) - firstRow).min(chain.blockRows);
      }
      Dim tasksInRow = product(ArrayRef(step.grid).drop_front(stage.shape.size() - 1));
      e.when(e.size(0).isLess(e.size(tasksInRow)), [&] {
        Value status = e.make<func::CallOp>(
            step.function, ValueRange{e.getSizeList(), arguments,
                                      e.advance(scratch, e.getI8Type(), e.size(blockBytes)),
                                      begin * tasksInRow, end * tasksInRow});
        if (!step.failure.empty())
          e.failIf(e.make<arith::TruncIOp>(e.getI1Type(), status), step.failure);
      });
    }
  });
}
