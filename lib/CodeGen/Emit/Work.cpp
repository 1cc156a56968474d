#include "Work.h"

#include "quantc/Interpreter/Functions.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

Work Work::of(plan::KernelOp kernel) {
  Work work;
  kernel.walk([&](plan::NestOp nest) {
    Dim points = product(nest.getDims()), macs = 0;
    for (plan::TiledProductOp op : nest.getOps<plan::TiledProductOp>()) {
      macs = points * op.getLength().getValue() * product(op.getSegments().toDims());
      Dim &total = op.getLhs().getType().getElement().isF32() ? work.floatMacs : work.int8Macs;
      total = total + macs;
    }
    // It counts as the product that it stands for.
    for (plan::WinogradOp op : nest.getOps<plan::WinogradOp>()) {
      macs = points * op.getChannels() * 9;
      work.int8Macs = work.int8Macs + macs;
    }
    for (plan::BlockProductOp op : nest.getOps<plan::BlockProductOp>()) {
      macs = points * op.getBlocks() * op.getBlockSize();
      Dim &total = op.getInteger() ? work.int8Macs : work.floatMacs;
      total = total + macs;
      // With few rows, the time is that of fetching the weights.
      macs = macs + nest.getDims().back() * op.getBlocks() * op.getBlockSize() * op.getBits();
    }
    for (plan::DepthwiseOp op : nest.getOps<plan::DepthwiseOp>())
      macs = points * product(op.getWindow().toDims()) * op.getGroup() * 4;
    // A vector takes about two cycles for each computation, and eight in an anchor that is no
    // product. A cycle does four vectors of multiply-adds.
    int64_t vectorCycles = 2 * nest.countComputations() + (nest.getAnchor() && macs == 0 ? 6 : 0);
    work.cycles =
        work.cycles + Dim::floorDiv(4 * points * vectorCycles + macs, int64_t{4} * kLanes);
  });
  return work;
}
