#include "Placement.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

Access Placement::placeOutput(OpOperand &returned) {
  return {plan::OutputOp::create(builder, returned.getOperandNumber()),
          getElementTypeOrSelf(returned.get()), Layout::contiguous(getDims(returned.get()))};
}

Access Placement::placeResult(Value value) {
  if (!places.contains(value))
    set(value, choosePlace(value));
  return places.at(value);
}

Access Placement::choosePlace(Value value) {
  for (OpOperand &use : value.getUses())
    if (isa<func::ReturnOp>(use.getOwner()))
      return placeOutput(use);
  if (value.hasOneUse() && getRank(value) > 0 && isa<PadOp, ConcatOp>(*value.user_begin()))
    return getPart(*value.use_begin());

  // Storing in the order of the only user lets a reshape after it stay a view.
  Type element = getElementTypeOrSelf(value);
  auto transpose = value.hasOneUse() ? dyn_cast<TransposeOp>(*value.user_begin()) : nullptr;
  if (!transpose || getRank(value) == 0 || transpose.getPerm().back() != getRank(value) - 1 ||
      llvm::none_of(transpose->getUsers(), llvm::IsaPred<ReshapeOp>))
    return allocate(builder, element, getDims(value));
  Access access = allocate(builder, element, getDims(transpose));
  access.strides = applyPermutation(access.strides, invertPermutationVector(transpose.getPerm()));
  return access;
}

Access Placement::getPart(OpOperand &input) {
  Operation *op = input.getOwner();
  Access whole = placeResult(op->getResult(0));
  if (auto pad = dyn_cast<PadOp>(op))
    return whole.with(whole.moveTo(pad.getBefore().toDims()));
  Dims start(whole.strides.size(), 0);
  int64_t axis = getAxis(op);
  for (Value earlier : op->getOperands().take_front(input.getOperandNumber()))
    start[axis] = start[axis] + getDims(earlier)[axis];
  return whole.with(whole.moveTo(start));
}

Access Placement::locate(Value value) {
  if (auto found = places.find(value); found != places.end())
    return found->second;
  auto constant = value.getDefiningOp<ConstantOp>();
  Access access = constant ? placeInWeights(builder, constant.getValue())
                           : locateView(cast<ViewOpInterface>(value.getDefiningOp()));
  // Each use of a scalar gets a buffer of its own. Otherwise a layer in which two zero points
  // happen to be equal would have one parameter less, and could not share the others' kernel.
  if (!constant || getRank(value) > 0)
    set(value, access);
  return access;
}

Access Placement::locateView(ViewOpInterface view) {
  Value input = view.getInput();
  Access source = locate(input);
  // Windows read an element several times, so it pays to make their channels adjacent first.
  if (isa<WindowOp>(view) && source.strides.back() != 1 && getDims(input).back() != 1)
    source = copyToArena(input);
  if (std::optional<Layout> layout = view.applyTo(source))
    return source.with(*layout);
  return copyToArena(input).with(Layout::contiguous(getDims(view->getResult(0))));
}

Access Placement::copyToArena(Value value) {
  Access target = allocate(builder, getElementTypeOrSelf(value), getDims(value));
  copy(builder, getDims(value), locate(value), target);
  return target;
}
