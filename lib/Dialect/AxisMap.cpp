// AxisMap, and the map of each op.

#include "quantc/Dialect/Model.h"

using namespace mlir;
using namespace mlir::qc;

AxisMap::AxisMap(Operation *op) : op(op), independent(getRank(op->getResult(0)), false) {
  for (Value operand : op->getOperands())
    resultAxes.emplace_back(getRank(operand));
}

void AxisMap::map(unsigned operand, int64_t axis, int64_t resultAxis) {
  resultAxes[operand][axis] = resultAxis;
  independent[resultAxis] = true;
}

void AxisMap::mapAll(unsigned operand, int64_t firstResultAxis) {
  for (int64_t axis : llvm::seq(llvm::size(resultAxes[operand])))
    map(operand, axis, firstResultAxis + axis);
}

void AxisMap::mix(int64_t resultAxis) {
  independent[resultAxis] = false;
  for (auto &axes : resultAxes)
    llvm::replace(axes, std::optional(resultAxis), std::optional<int64_t>());
}

std::optional<int64_t> AxisMap::getOperandAxis(unsigned operand, int64_t resultAxis) const {
  const auto &axes = resultAxes[operand];
  const auto *found = llvm::find(axes, resultAxis);
  return found == axes.end() ? std::nullopt : std::optional(found - axes.begin());
}

Dims AxisMap::getMixedSizes() const {
  Dims sizes;
  for (auto [operand, axes] : llvm::zip_equal(op->getOperands(), resultAxes))
    for (auto [size, resultAxis] : llvm::zip_equal(getDims(operand), axes))
      if (!resultAxis)
        sizes.push_back(size);
  for (auto [size, isAlone] : llvm::zip_equal(getDims(op->getResult(0)), independent))
    if (!isAlone)
      sizes.push_back(size);
  return sizes;
}

std::optional<AxisMap> qc::findAxisMap(Operation *op) {
  auto mapped = dyn_cast<AxisMapOpInterface>(op);
  return mapped ? std::optional(mapped.getAxisMap()) : std::nullopt;
}

/// Aligns the last axes of the operands from `first` on with the result's.
static void mapTrailing(AxisMap &map, Operation *op, unsigned first) {
  for (unsigned operand : llvm::seq(first, op->getNumOperands()))
    map.mapAll(operand, getRank(op->getResult(0)) - getRank(op->getOperand(operand)));
}

AxisMap AxisMap::pointwise(Operation *op) {
  AxisMap map(op);
  if (hasResolvedAxis(op)) {
    for (OpOperand &operand : op->getOpOperands())
      map.mapAll(operand.getOperandNumber(), getFirstResultAxis(operand));
    return map;
  }
  // Any axis that is as long as the parameters may turn out to be that of the channels.
  for (auto [axis, size] : llvm::zip(llvm::seq(kMaxRank), getDims(op->getResult(0))))
    if (size != getDims(op->getOperand(1)).front())
      map.map(0, axis, axis);
  return map;
}

AxisMap AxisMap::allBut(Operation *op, int64_t axis) {
  AxisMap map(op);
  mapTrailing(map, op, 0);
  map.mix(axis);
  return map;
}

// Ops that move elements.

/// An axis stays whole if it keeps its size, and the number of elements after it.
AxisMap ReshapeOp::getAxisMap() {
  AxisMap map(*this);
  Dims from = getDims(getInput()), to = getDims(getType());
  for (int64_t axis : llvm::seq(llvm::size(from)))
    for (int64_t target : llvm::seq(llvm::size(to)))
      if (from[axis] == to[target] && !map.isIndependent(target) && !map.getResultAxis(0, axis) &&
          product(ArrayRef(from).drop_front(axis)) == product(ArrayRef(to).drop_front(target)))
        map.map(0, axis, target);
  return map;
}

AxisMap BroadcastOp::getAxisMap() {
  AxisMap map(*this);
  mapTrailing(map, *this, 0);
  for (int64_t axis : llvm::seq(getRank(*this) - getRank(getInput())))
    map.repeat(axis);
  return map;
}

AxisMap TransposeOp::getAxisMap() {
  AxisMap map(*this);
  for (auto [target, axis] : llvm::enumerate(getPerm()))
    map.map(0, axis, static_cast<int64_t>(target));
  return map;
}

AxisMap SliceOp::getAxisMap() {
  AxisMap map(*this);
  map.mapAll(0, 0);
  if (getInput().getType() != getType() || getStart().getValue() != 0 || getStep() != 1)
    map.mix(getAxis());
  return map;
}

/// For an op that replaces one axis of its first operand with any number of others.
static AxisMap mapAround(Operation *op, int64_t replaced) {
  AxisMap map(op);
  int64_t rank = getRank(op->getOperand(0)), added = getRank(op->getResult(0)) - rank;
  for (int64_t axis : llvm::seq(rank))
    if (axis != replaced)
      map.map(0, axis, axis < replaced ? axis : axis + added);
  return map;
}

AxisMap WindowOp::getAxisMap() { return mapAround(*this, getAxis()); }

AxisMap GatherOp::getAxisMap() {
  AxisMap map = mapAround(*this, getAxis());
  map.mapAll(1, getAxis());
  return map;
}

AxisMap PadOp::getAxisMap() {
  AxisMap map(*this);
  Dims before = getBefore().toDims(), after = getAfter();
  for (int64_t axis : llvm::seq(getRank(*this)))
    if (before[axis] == 0 && after[axis] == 0)
      map.map(0, axis, axis);
  return map;
}

AxisMap ConcatOp::getAxisMap() { return AxisMap::allBut(*this, getAxis()); }

// Products. Their zero points broadcast to the result.

/// Maps all the first operand's axes but the last, which is summed over.
static AxisMap mapRows(Operation *op) { return mapAround(op, getRank(op->getOperand(0)) - 1); }

AxisMap DenseOp::getAxisMap() {
  AxisMap map = mapRows(*this);
  map.map(1, getRhsColumnAxis(), getRank(getResult()) - 1);
  mapTrailing(map, *this, 2);
  return map;
}

AxisMap BatchMatmulOp::getAxisMap() {
  AxisMap map = mapRows(*this);
  for (int64_t axis : llvm::seq(getRank(getRhs())))
    if (axis != getRhsDepthAxis())
      map.map(1, axis, axis);
  mapTrailing(map, *this, 2);
  return map;
}

AxisMap ConvOp::getAxisMap() {
  AxisMap map(*this);
  map.map(0, 0, 0);
  for (auto [axis, window] : llvm::zip(llvm::seq<int64_t>(1, kMaxRank), getWindows()))
    if (window.size == 1 && window.step == 1)
      map.map(0, axis, axis);
  return map;
}

AxisMap IndexedDenseOp::getAxisMap() {
  AxisMap map = mapRows(*this);
  map.map(1, 1, getRank(getResult()) - 1);
  map.mapAll(2, 0);
  return map;
}

/// The columns lie in panels, so no axis of the codes runs along them.
AxisMap BlockDenseOp::getAxisMap() {
  AxisMap map = mapRows(*this);
  if (getIndexed())
    map.mapAll(getNumOperands() - 1, 0);
  return map;
}

// Ops that combine the elements along one axis.

AxisMap RunningSumOp::getAxisMap() { return AxisMap::allBut(*this, getAxis()); }
AxisMap TopKOp::getAxisMap() { return mapRows(*this); }
AxisMap SoftmaxOp::getAxisMap() { return mapRows(*this); }
AxisMap LayerNormOp::getAxisMap() { return mapRows(*this); }
