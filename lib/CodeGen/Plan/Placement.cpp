#include "Placement.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

Placement::Placement(ImplicitLocOpBuilder &builder, func::FuncOp function) : builder(builder) {
  SmallVector<GeneratorState> states = getGeneratorStates(function);
  for (BlockArgument input : function.getArguments().drop_back(states.size()))
    set(input, {plan::InputOp::create(builder, input.getArgNumber()), getElementTypeOrSelf(input),
                Layout::contiguous(getDims(input))});
  llvm::StringSet<> lateSymbols = getLateSymbols(function);
  auto isLate = [&](const Dim &size) { return !findSymbols(size, lateSymbols).empty(); };
  for (auto [index, type] : llvm::enumerate(function.getResultTypes())) {
    Dims dims = index > 0 && !states.empty() ? states[index - 1].capacity : getDims(type);
    outputs.emplace_back();
    if (llvm::none_of(dims, isLate))
      outputs.back().emplace(plan::OutputOp::create(builder, index), getElementTypeOrSelf(type),
                             Layout::contiguous(dims));
  }
  for (const GeneratorState &state : states)
    set(state.argument, *outputs[state.result]);

  unsigned stretch = 0;
  function.walk([&](Block *block) {
    ++stretch;
    for (Operation &op : *block)
      stretches[&op] = isa<BindingOpInterface, RequireOp>(op) ? ++stretch : stretch;
  });
}

LogicalResult Placement::inRegion(function_ref<LogicalResult()> build) {
  size_t known = places.size();
  LogicalResult result = build();
  while (places.size() > known)
    places.pop_back();
  return result;
}

std::optional<Access> Placement::findOutput(OpOperand &use) {
  Operation *user = use.getOwner();
  if (isa<func::ReturnOp>(user))
    return outputs[use.getOperandNumber()];
  if (!isa<YieldOp>(user) || !isa<IfOp>(user->getParentOp()))
    return std::nullopt;
  for (OpOperand &next : user->getParentOp()->getResult(use.getOperandNumber()).getUses())
    if (next.getOwner()->getBlock() == user->getParentOp()->getBlock())
      if (std::optional<Access> output = findOutput(next))
        return output;
  return std::nullopt;
}

Access Placement::placeResult(Value value) {
  if (!places.contains(value))
    set(value, choosePlace(value));
  return places.find(value)->second;
}

Access Placement::choosePlace(Value value) {
  for (OpOperand &use : value.getUses())
    if (use.getOwner()->getBlock() == value.getParentBlock())
      if (std::optional<Access> output = findOutput(use))
        return *output;
  if (value.hasOneUse() && getRank(value) > 0 && isa<PadOp, ConcatOp>(*value.user_begin()) &&
      stretches.at(value.getDefiningOp()) == stretches.at(*value.user_begin()))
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

void Placement::fill(const Access &target, Value value) {
  Access source = locate(value);
  if (source.buffer != target.buffer || source.offset != target.offset ||
      source.strides != target.strides)
    copy(builder, getDims(value), source, target);
}

Access Placement::packRows(BlockDenseOp product) {
  Value lhs = product.getLhs();
  int64_t blockSize = product.getBlockSize();
  Access &rows = packedRows[{builder.getInsertionBlock(), lhs, product.getBits(), blockSize,
                             product.getInteger() ? 1 : 0}];
  if (rows.buffer)
    return rows;
  Dims dims = getDims(lhs);
  NestBuilder nest(builder.getLoc(), dims);
  Value element = nest.load(locate(lhs));
  dims.back() = Dim::ceilDiv(dims.back(), blockSize) *
                plan::getPackedBlockBytes(blockSize, product.getInteger());
  rows = allocate(builder, builder.getI8Type(), dims);
  rows.strides.back() = 0;
  plan::PackRowsOp::create(nest, element, nest.view(rows), product.getBits(), blockSize,
                           product.getInteger());
  nest.finish(builder);
  return rows;
}
