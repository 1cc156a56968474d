#include "LoopInvariance.h"

using namespace mlir;
using namespace mlir::qc;

static bool keepsBuffer(plan::WhileOp loop, Value buffer) {
  return !loop->isAncestor(buffer.getDefiningOp()) &&
         llvm::all_of(buffer.getUsers(), [&](Operation *user) {
           auto view = dyn_cast<plan::ViewOp>(user);
           return !loop->isAncestor(user) || (view && !view.isWritten());
         });
}

static llvm::StringSet<> collectChangingSymbols(plan::WhileOp loop) {
  llvm::StringSet<> symbols;
  loop.walk([&](plan::ReadSizeOp op) { symbols.insert(op.getSymbol()); });
  loop.walk([&](plan::SetSizesOp op) {
    symbols.insert_range(op.getSymbols().getAsValueRange<StringAttr>());
  });
  return symbols;
}

/// A loop of no steps checks nothing, so a view in it may be out of bounds for the run's sizes. It
/// cannot be if its sizes are plain symbols or constants, on which the loop puts no condition.
static bool isValidBefore(plan::WhileOp loop, const plan::Access &source, ArrayRef<Dim> shape) {
  llvm::StringSet<> changing = collectChangingSymbols(loop);
  auto isFixed = [&](const Dim &size) { return findSymbols(size, changing).empty(); };
  auto isPlain = [](const Dim &size) { return size.getConstant() || size.getSymbol(); };
  if (!source.offset.getConstant() || !llvm::all_of(shape, isPlain) ||
      !llvm::all_of(shape, isFixed) || !llvm::all_of(source.strides, isFixed))
    return false;
  return llvm::none_of(collectOps<plan::CheckOp>(loop), [&](plan::CheckOp check) {
    // A condition on the step is not the view's, which is the same in each step.
    return isFixed(check.getMargin().getValue());
  });
}

Operation *codegen::findEarliestCopyPoint(plan::NestOp nest, const plan::Access &source,
                                          ArrayRef<Dim> shape) {
  Operation *point = nest;
  while (auto loop = dyn_cast<plan::WhileOp>(point->getParentOp())) {
    if (!keepsBuffer(loop, source.buffer) || !isValidBefore(loop, source, shape))
      break;
    point = loop;
  }
  return point;
}
