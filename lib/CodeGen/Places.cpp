// Decides where each value is stored.

#include "Planner.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Place = Buffer::Place;

Access Planner::placeInWeights(const Tensor &data) {
  return Access::contiguous(addBuffer({Place::Weights, 0, 0, data}), data.getElementType(),
                            llvm::to_vector_of<Dim>(data.getShape()));
}

Access Planner::placeInArena(Type element, ArrayRef<Dim> dims) {
  return Access::contiguous(addBuffer({Place::Arena, 0, product(dims) * getByteWidth(element)}),
                            element, dims);
}

Access Planner::placeOutput(OpOperand &returned) {
  return Access::contiguous(addBuffer({Place::Output, returned.getOperandNumber()}),
                            getElementTypeOrSelf(returned.get()), getDims(returned.get()));
}

Access Planner::placeResult(Value value) {
  if (!homes.contains(value))
    homes.try_emplace(value, choosePlace(value));
  return homes.at(value);
}

Access Planner::choosePlace(Value value) {
  for (OpOperand &use : value.getUses())
    if (isa<func::ReturnOp>(use.getOwner()))
      return placeOutput(use);
  if (value.hasOneUse() && getRank(value) > 0 && isa<PadOp, ConcatOp>(*value.user_begin()))
    return getPart(*value.use_begin());

  // Storing in the order of the only user lets a reshape after it stay a view.
  auto transpose = value.hasOneUse() ? dyn_cast<TransposeOp>(*value.user_begin()) : nullptr;
  if (!transpose || getRank(value) == 0 || transpose.getPerm().back() != getRank(value) - 1 ||
      llvm::none_of(transpose->getUsers(), llvm::IsaPred<ReshapeOp>))
    return placeInArena(getElementTypeOrSelf(value), getDims(value));
  Access access = placeInArena(getElementTypeOrSelf(value), getDims(transpose));
  access.strides = applyPermutation(access.strides, invertPermutationVector(transpose.getPerm()));
  return access;
}

Access Planner::getPart(OpOperand &input) {
  Operation *op = input.getOwner();
  Access whole = placeResult(op->getResult(0));
  if (auto pad = dyn_cast<PadOp>(op))
    return whole.moveTo(pad.getBefore().toDims());
  Dims start(whole.strides.size(), 0);
  int64_t axis = getAxis(op);
  for (Value earlier : op->getOperands().take_front(input.getOperandNumber()))
    start[axis] = start[axis] + getDims(earlier)[axis];
  return whole.moveTo(start);
}

Access Planner::getHome(Value value) {
  if (auto found = homes.find(value); found != homes.end())
    return found->second;
  Operation *op = value.getDefiningOp();
  Access source = getHome(op->getOperand(0));
  // Windows read an element several times, so it pays to make their channels adjacent first.
  if (isa<WindowOp>(op) && source.strides.back() != 1 && getDims(op->getOperand(0)).back() != 1)
    source = copyToArena(op->getOperand(0));
  std::optional<Access> view = source.view(op);
  if (!view) {
    Access copy = copyToArena(op->getOperand(0));
    view = Access::contiguous(copy.buffer, copy.element, getDims(value));
  }
  return homes[value] = *view;
}

Access Planner::copyToArena(Value value) {
  Access copy = placeInArena(getElementTypeOrSelf(value), getDims(value));
  addCopy(getDims(value), getHome(value), copy);
  return copy;
}
