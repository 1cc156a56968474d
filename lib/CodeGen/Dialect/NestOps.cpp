// Nests, chains, and the ops of their bodies.

#include "quantc/CodeGen/Dialect/Ops.h"
#include "quantc/abi.h"

using namespace mlir;
using namespace mlir::qc;
using plan::Access;
using plan::AnchorOpInterface;
using plan::NestOp;

static int64_t getNestRank(Operation *op) {
  return llvm::size(cast<NestOp>(op->getParentOp()).getShape().getElements());
}

Access Access::of(Value view) {
  auto op = view.getDefiningOp<ViewOp>();
  return {op.getBuffer(), op.getType().getElement(), op.getLayout()};
}

AnchorOpInterface NestOp::getAnchor() {
  auto anchors = getOps<AnchorOpInterface>();
  return anchors.empty() ? nullptr : *anchors.begin();
}

int64_t NestOp::countComputations() {
  return llvm::count_if(*getBody(),
                        [](Operation &op) { return !isa<ViewOp, StoreOp, WidenRangeOp>(op); });
}

bool NestOp::storesShortRowsTogether() {
  Dims shape = getDims();
  size_t rank = shape.size();
  if (rank < 2 || shape.back().getConstant().value_or(0) < 2 || !isShort(shape.back()) ||
      isShort(shape[rank - 2]))
    return false;
  return llvm::all_of(getOps<StoreOp>(), [&](StoreOp op) {
    Dims strides = Access::of(op.getView()).strides;
    return strides.back() == 1 && strides[rank - 2] == shape.back();
  });
}

StringRef NestOp::getKindName() {
  if (AnchorOpInterface anchor = getAnchor())
    return anchor.getKindName();
  return countComputations() == 1 && !getOps<LoadOp>().empty() ? "copy" : "map";
}

LogicalResult NestOp::verifyRegions() {
  if (llvm::range_size(getOps<AnchorOpInterface>()) > 1) // C1
    return emitOpError("expects at most one anchor");
  for (Operation &op : *getBody()) {
    for (Value operand : op.getOperands())
      if (operand.getParentBlock() != getBody() && !isa<ViewOp>(op)) // C2
        return op.emitOpError("expects operands from its own nest");
    if (op.hasTrait<Pointwise>() && getRank(op.getResult(0)) != 0)
      return op.emitOpError("expects tensors of rank 0 in a nest");
  }
  if (getShape().getElements().empty() && (getAnchor() || !getOps<PositionOp>().empty()))
    return emitOpError("expects an axis for its anchor or its position");
  return success();
}

LogicalResult plan::ChainOp::verifyRegions() {
  for (Operation &op : *getBody()) {
    if (isa<RowBufferOp>(op))
      continue;
    auto stage = dyn_cast<NestOp>(op);
    if (!stage) // C1
      return op.emitOpError("cannot be part of a chain");
    Dims shape = stage.getDims();
    AnchorOpInterface anchor = stage.getAnchor();
    if ((anchor && !anchor.worksByRows()) || shape.size() < 2 ||
        shape[shape.size() - 2] != getRows().getValue() ||
        product(ArrayRef(shape).drop_back(2)) != getMatrices().getValue()) // C2
      return stage.emitOpError("does not work on the rows of its chain");
  }
  return success();
}

void plan::ViewOp::build(OpBuilder &builder, OperationState &state, const Access &access) {
  MLIRContext *context = builder.getContext();
  build(builder, state, ViewType::get(context, access.element), access.buffer,
        DimAttr::get(context, access.offset), DimsAttr::fromDims(context, access.strides));
}

void plan::ViewOp::setLayout(const Layout &layout) {
  setOffsetAttr(DimAttr::get(getContext(), layout.offset));
  setStridesAttr(DimsAttr::fromDims(getContext(), layout.strides));
}

bool plan::ViewOp::isWritten() {
  return llvm::any_of(getResult().getUsers(), [&](Operation *user) {
    return hasEffect<MemoryEffects::Write>(user, getResult());
  });
}

LogicalResult plan::ViewOp::verify() {
  if (llvm::size(getStrides().getElements()) != getNestRank(*this)) // C1
    return emitOpError() << "expects " << getNestRank(*this) << " strides";
  return success();
}

LogicalResult plan::SoftmaxOp::verify() { // C1
  if (!getRows())
    return success();
  Access rows = Access::of(getRows());
  if (!rows.element.isF32() || rows.strides.size() < 2 || rows.strides.back() != 1 ||
      !rows.strides.end()[-2].divideExactly(QC_ALIGNMENT / sizeof(float)))
    return emitOpError("expects a view of padded rows of floats");
  return success();
}

LogicalResult plan::ReduceOp::verify() { // C1
  return verifyAxis(*this, getAxis(), getNestRank(*this));
}

LogicalResult plan::RunningSumOp::verify() { // C1
  return verifyAxis(*this, getAxis(), getNestRank(*this));
}

LogicalResult plan::FindOp::verify() { // C1
  return getNestRank(*this) == 1 ? success() : emitOpError("expects a nest of one axis");
}

LogicalResult plan::SuppressOp::verify() { // C1
  return getNestRank(*this) == 1 ? success() : emitOpError("expects a nest of one axis");
}

LogicalResult plan::ScatterOp::verify() { // C1
  return getNestRank(*this) == 2 ? success() : emitOpError("expects a nest of two axes");
}

LogicalResult plan::LinearAttentionOp::verify() {
  if (getNestRank(*this) < 3) // C1
    return emitOpError("expects a nest of tokens, rows and columns");
  for (Value view : getOperands())
    if (!cast<ViewType>(view.getType()).getElement().isF32()) // C2
      return emitOpError("expects views of floats");
  return success();
}

LogicalResult plan::PackOp::verify() {
  if (getNestRank(*this) < 2) // C1
    return emitOpError("expects a nest of matrices");
  Type element = getSource().getType().getElement();
  bool canGrow =
      element.isF32() || isHalf(element) ||
      (element.isSignlessInteger(8) && Access::of(getPanels()).getPlace() == Place::State);
  if ((getDepthCapacity() || getFirstColumn()) && !canGrow) // C2
    return emitOpError("can extend only a matrix of floats");
  return success();
}
