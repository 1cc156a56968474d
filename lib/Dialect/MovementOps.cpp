#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "quantc/Dialect/Model.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qc;

/// Folds an op that changes nothing, or that supersedes the same kind of op before it.
template <typename Op>
static OpFoldResult foldResizing(Op op) {
  if (op.getInput().getType() == op.getType())
    return op.getInput();
  auto source = op.getInput().template getDefiningOp<Op>();
  if (!source)
    return {};
  op.getInputMutable().assign(source.getInput());
  return op.getResult();
}

LogicalResult ReshapeOp::verify() {
  Dim surplus = product(getDims(getInput())) - product(getDims(getType()));
  if (surplus.getConstant().value_or(0) != 0) // C1
    return emitOpError() << "cannot reshape " << formatDims(getDims(getInput())) << " to "
                         << formatDims(getDims(getType()));
  return success();
}

void ReshapeOp::listRequirements(RequireFn require) { // C1
  Dims from = getDims(getInput()), to = getDims(getType());
  Dim surplus = product(from) - product(to);
  require({surplus, 0 - surplus},
          [&] { return "cannot reshape " + formatDims(from) + " to " + formatDims(to); });
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the other views change theirs.
std::optional<Layout> ReshapeOp::applyTo(Layout input) {
  return input.reshape(getDims(getInput()), getDims(getType()));
}

OpFoldResult ReshapeOp::fold(FoldAdaptor) { return foldResizing(*this); }

LogicalResult BroadcastOp::verify() {
  Dims from = getDims(getInput()), to = getDims(getType());
  auto mayFit = [](const Dim &size, const Dim &wide) {
    return size == 1 || size == wide || !size.getConstant();
  };
  if (from.size() > to.size() ||
      !llvm::equal(from, ArrayRef(to).take_back(from.size()), mayFit)) // C1
    return emitOpError() << "cannot broadcast " << formatDims(getDims(getInput())) << " to "
                         << formatDims(getDims(getType()));
  return success();
}

void BroadcastOp::listRequirements(RequireFn require) { // C1
  Dims from = getDims(getInput()), to = getDims(getType());
  for (auto [size, wide] : llvm::zip(llvm::reverse(from), llvm::reverse(to))) {
    Dim misfit = (size - 1) * (size - wide);
    require({misfit, 0 - misfit},
            [&] { return "cannot broadcast " + formatDims(from) + " to " + formatDims(to); });
  }
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the other views change their copy.
std::optional<Layout> BroadcastOp::applyTo(Layout input) {
  Dims from = getDims(getInput()), to = getDims(getType());
  int64_t first = getRank(*this) - getRank(getInput());
  Layout result = input.spread(from, getRank(*this), first);
  // A symbolic size is either the result's or 1. Dividing it by the result's gives 1 or 0, which
  // keeps the stride or makes it zero.
  for (auto [axis, size] : llvm::enumerate(from))
    if (const Dim &wide = to[first + axis]; size != wide)
      result.strides[first + axis] = result.strides[first + axis] * Dim::floorDiv(size, wide);
  return result;
}

OpFoldResult BroadcastOp::fold(FoldAdaptor) {
  // Do not fold away a broadcast that a run must check, since that would drop the check.
  auto source = getInput().getDefiningOp<BroadcastOp>();
  if (source && getInput().getType() != getType() &&
      !(broadcastsTo(getDims(source.getInput()), getDims(source)) &&
        broadcastsTo(getDims(source), getDims(getType()))))
    return {};
  return foldResizing(*this);
}

void TransposeOp::build(OpBuilder &builder, OperationState &state, Value input,
                        ArrayRef<int64_t> perm) {
  Type type = getTensorType(applyPermutation(getDims(input), perm), getElementTypeOrSelf(input));
  build(builder, state, type, input, perm);
}

LogicalResult TransposeOp::verify() {
  if (getRank(getInput()) != static_cast<int64_t>(getPerm().size()) ||
      !isPermutationVector(getPerm())) // C1
    return emitOpError() << "expects a permutation of " << getRank(getInput()) << " axes";
  return verifyResultDims(*this, applyPermutation(getDims(getInput()), getPerm())); // C2
}

std::optional<Layout> TransposeOp::applyTo(Layout input) {
  input.strides = applyPermutation(input.strides, getPerm());
  return input;
}

OpFoldResult TransposeOp::fold(FoldAdaptor) {
  if (isIdentityPermutation(getPerm()))
    return getInput();
  auto source = getInput().getDefiningOp<TransposeOp>();
  if (!source)
    return {};
  setPerm(applyPermutation(source.getPerm(), getPerm()));
  getInputMutable().assign(source.getInput());
  return getResult();
}

std::optional<Layout> qc::findInputLayout(Operation *view, const Layout &result) {
  if (auto transpose = dyn_cast<TransposeOp>(view))
    return Layout{result.offset,
                  applyPermutation(result.strides, invertPermutationVector(transpose.getPerm()))};
  if (auto reshape = dyn_cast<ReshapeOp>(view))
    return result.reshape(getDims(reshape), getDims(reshape.getInput()));
  return std::nullopt;
}

void SliceOp::build(OpBuilder &builder, OperationState &state, Value input, int64_t axis,
                    const Dim &start, const Dim &count, int64_t step) {
  build(builder, state, withSize(input, axis, count), input, axis,
        DimAttr::get(builder.getContext(), start), step);
}

Dims SliceOp::getMargins() {
  Dim count = getDims(getType())[getAxis()];
  Dim first = getStart().getValue();
  Dim last = first + (count - 1) * getStep();
  Dim end = getDims(getInput())[getAxis()] - 1;
  if (getStep() < 0)
    std::swap(first, last);
  // With a step of 1 or -1 these margins also hold for an empty slice. With a longer step they may
  // not, so an empty slice is exempted below.
  Dims margins = {first, end - last};
  if (count == 0 || llvm::AbsoluteValue(getStep()) != 1)
    for (Dim &margin : margins)
      margin = Dim::max(margin, 0 - count);
  return margins;
}

LogicalResult SliceOp::verify() {
  if (failed(
          verifyAxis(*this, getAxis(), std::min(getRank(getInput()), getType().getRank())))) // C1
    return failure();
  Dim count = getDims(getType())[getAxis()];
  if (failed(verifyResultDims(*this, getDims(withSize(getInput(), getAxis(), count))))) // C2
    return failure();
  if (llvm::any_of(getMargins(), [](const Dim &margin) { return margin.isKnownNegative(); })) // C3
    return emitOpError() << "reads outside axis " << getAxis() << " of "
                         << formatDims(getDims(getInput()));
  return success();
}

void SliceOp::listRequirements(RequireFn require) { // C3
  require(getMargins(), [&] {
    return "cannot take " + formatDims(getDims(getType())) + " from " +
           formatDims(getDims(getInput()));
  });
}

std::optional<Layout> SliceOp::applyTo(Layout input) {
  Dim &stride = input.strides[getAxis()];
  input.offset = input.offset + getStart().getValue() * stride;
  stride = stride * getStep();
  return input;
}

OpFoldResult SliceOp::fold(FoldAdaptor) {
  if (getInput().getType() == getType() && getStart().getValue() == 0 && getStep() == 1)
    return getInput();
  return {};
}

static Dims getWindowDims(Value input, int64_t axis, const Window &window) {
  Dims dims = getDims(input);
  dims[axis] = window.countIn(dims[axis]);
  dims.insert(dims.begin() + axis + 1, window.size);
  return dims;
}

void WindowOp::build(OpBuilder &builder, OperationState &state, Value input, int64_t axis,
                     const Window &window) {
  Type type = getTensorType(getWindowDims(input, axis, window), getElementTypeOrSelf(input));
  build(builder, state, type, input, axis, window.step, window.dilation);
}

LogicalResult WindowOp::verify() {
  int64_t rank = std::min(getRank(getInput()), getRank(*this) - 1);
  if (failed(verifyAxis(*this, getAxis(), rank))) // C1
    return failure();
  Window window = {getType().getDimSize(getAxis() + 1), getStep(), getDilation()};
  if (!window.isValid()) // C2
    return emitOpError("expects a positive step, dilation and constant window size");
  return verifyResultDims(*this, getWindowDims(getInput(), getAxis(), window)); // C3
}

std::optional<Layout> WindowOp::applyTo(Layout input) {
  Dim stride = input.strides[getAxis()];
  input.strides[getAxis()] = stride * getDilation();
  input.strides.insert(input.strides.begin() + getAxis(), stride * getStep());
  return input;
}

void PadOp::build(OpBuilder &builder, OperationState &state, Value input, Value fill,
                  ArrayRef<Dim> before, ArrayRef<Dim> after) {
  Dims dims = getDims(input);
  for (auto [size, first, last] : llvm::zip_equal(dims, before, after))
    size = first + size + last;
  build(builder, state, getTensorType(dims, getElementTypeOrSelf(input)), input, fill,
        DimsAttr::fromDims(builder.getContext(), before));
}

Dims PadOp::getAfter() {
  Dims after = getDims(getType());
  for (auto [rest, first, size] : llvm::zip(after, getBefore().toDims(), getDims(getInput())))
    rest = rest - first - size;
  return after;
}

LogicalResult PadOp::verify() {
  if (getRank(getFill()) != 0) // C1
    return emitOpError("expects a fill of rank 0");
  Dims borders = getBefore().toDims();
  if (getRank(getInput()) != getRank(*this) || getRank(*this) != llvm::size(borders)) // C2
    return emitOpError() << "expects " << getRank(getInput()) << " amounts and sizes";
  borders.append(getAfter());
  if (llvm::any_of(borders, [](const Dim &border) { return border.isKnownNegative(); })) // C3
    return emitOpError("expects no negative border");
  return success();
}

void PadOp::listRequirements(RequireFn require) { // C3
  for (const Dims &borders : {getBefore().toDims(), getAfter()})
    require(borders, [&] { return "the padding " + formatDims(borders) + " is negative"; });
}

OpFoldResult PadOp::fold(FoldAdaptor) {
  return getInput().getType() == getType() ? getInput() : OpFoldResult();
}

static Dim sumSizes(ValueRange inputs, int64_t axis) {
  Dim total;
  for (Value input : inputs)
    total = total + getDims(input)[axis];
  return total;
}

void ConcatOp::build(OpBuilder &builder, OperationState &state, ValueRange inputs, int64_t axis) {
  build(builder, state, withSize(inputs[0], axis, sumSizes(inputs, axis)), inputs, axis);
}

LogicalResult ConcatOp::verify() {
  if (failed(verifyAxis(*this, getAxis(), getType().getRank()))) // C1
    return failure();
  for (Value input : getInputs())
    if (getRank(input) != getType().getRank() ||
        withSize(input, getAxis(), 0) != withSize(getResult(), getAxis(), 0)) // C2
      return emitOpError() << "cannot join " << formatDims(getDims(input)) << " into "
                           << formatDims(getDims(getType())) << " along axis " << getAxis();
  Dim total = sumSizes(getInputs(), getAxis());
  return verifyResultDims(*this, getDims(withSize(getResult(), getAxis(), total))); // C3
}

OpFoldResult ConcatOp::fold(FoldAdaptor) {
  // If one input has the result's size, the others are empty.
  for (Value input : getInputs())
    if (input.getType() == getType())
      return input;
  return {};
}

static Dims getGatherDims(Value input, Value indices, int64_t axis) {
  Dims dims = getDims(input), inserted = getDims(indices);
  dims.insert(dims.erase(dims.begin() + axis), inserted.begin(), inserted.end());
  return dims;
}

void GatherOp::build(OpBuilder &builder, OperationState &state, Value input, Value indices,
                     int64_t axis) {
  Type type = getTensorType(getGatherDims(input, indices, axis), getElementTypeOrSelf(input));
  build(builder, state, type, input, indices, axis);
}

LogicalResult GatherOp::verify() {
  if (failed(verifyAxis(*this, getAxis(), getRank(getInput())))) // C1
    return failure();
  return verifyResultDims(*this, getGatherDims(getInput(), getIndices(), getAxis())); // C2
}

LogicalResult ScatterOp::verify() {
  Dims input = getDims(getInput()), indices = getDims(getIndices());
  if (input.size() != 2 || indices.size() != 1 ||
      getDims(getUpdates()) != Dims{indices[0], input[1]}) // C1
    return emitOpError("expects shapes [n, w], [m] and [m, w]");
  if (getType().getElementType().isInteger(1) && getCombiner() != Combiner::Replace) // C2
    return emitOpError("can only replace booleans");
  return success();
}

std::string qc::describeBadIndex(Operation *op) {
  auto function = op->getParentOfType<func::FuncOp>();
  SmallVector<std::string> sources;
  llvm::SetVector<Value> reached;
  reached.insert(op->getOperand(1));
  for (size_t next = 0; next < reached.size(); ++next) {
    auto argument = dyn_cast<BlockArgument>(reached[next]);
    if (auto loop = argument ? dyn_cast<LoopOp>(argument.getOwner()->getParentOp()) : nullptr)
      reached.insert(loop.getStates()[argument.getArgNumber()]);
    else if (argument)
      sources.push_back("input '" + getInputName(function, argument.getArgNumber()) + "'");
    else if (auto kernel = reached[next].getDefiningOp<KernelOp>())
      reached.insert(kernel.getYielded()[cast<OpResult>(reached[next]).getResultNumber()]);
    else
      reached.insert_range(reached[next].getDefiningOp()->getOperands());
  }
  return getNodeName(op) + ": an index" + (sources.empty() ? "" : " from ") +
         llvm::join(sources, " or ") + " is outside the table, whose size is " +
         getDims(op->getOperand(0))[findAxis(op).value_or(0)].str();
}
