#include "Placement.h"

#include "StateStorage.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "quantc/Interpreter/HalfWeights.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

Placement::Placement(ImplicitLocOpBuilder &builder, func::FuncOp function) : builder(builder) {
  for (BlockArgument input : function.getArguments())
    set(input, {plan::InputOp::create(builder, input.getArgNumber()), getElementTypeOrSelf(input),
                Layout::contiguous(getDims(input))});
  llvm::StringSet<> lateSymbols = getLateSymbols(function);
  auto isLate = [&](const Dim &size) { return !findSymbols(size, lateSymbols).empty(); };
  for (auto [index, type] : llvm::enumerate(function.getResultTypes())) {
    Dims dims = getDims(type);
    outputs.emplace_back();
    if (llvm::none_of(dims, isLate))
      outputs.back().emplace(plan::OutputOp::create(builder, index), getElementTypeOrSelf(type),
                             Layout::contiguous(dims));
  }
  for (auto [index, state] : llvm::enumerate(collectOps<StateOp>(function))) {
    StateStorage storage(state);
    Access contents = storage.declare(builder, index);
    set(state, contents);
    for (Operation *write : llvm::make_filter_range(state->getUsers(), isStateWrite))
      set(write->getResult(0), storage.locateWritten(builder, contents, write));
  }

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
  if (auto loop = dyn_cast<RaggedLoopOp>(user->getParentOp()); loop && isa<YieldOp>(user)) {
    Access whole = locate(loop.getResult(use.getOperandNumber()));
    return whole.with(loop.getPart(use.getOperandNumber(), whole));
  }
  if (!isa<YieldOp>(user) || !isa<IfOp>(user->getParentOp()))
    return std::nullopt;
  for (OpOperand &next : user->getParentOp()->getResult(use.getOperandNumber()).getUses())
    if (next.getOwner()->getBlock() == user->getParentOp()->getBlock())
      if (std::optional<Access> output = findOutput(next))
        return output;
  return std::nullopt;
}

static StateStorage getStorage(Operation *write) {
  return StateStorage(write->getOperand(0).getDefiningOp<StateOp>());
}

std::optional<Access> Placement::findTarget(Operation *write) {
  return getStorage(write).findTarget(locate(write->getResult(0)), write);
}

void Placement::writeState(Operation *write) {
  Value values = write->getOperand(1);
  if (std::optional<Access> target = findTarget(write))
    return fill(*target, values);
  getStorage(write).pack(builder, locate(values), locate(write->getResult(0)), write);
}

Access Placement::placeResult(Value value) {
  if (!places.contains(value))
    set(value, choosePlace(value));
  return places.find(value)->second;
}

static std::optional<Access> placeInputOf(Operation *view, const Access &place) {
  std::optional<Layout> layout = findInputLayout(view, place);
  return layout ? std::optional(place.with(*layout)) : std::nullopt;
}

/// Whether the value can be stored at `place` in vectors. Its last axis must be adjacent there. A
/// kernel without an anchor can also transpose that axis and the one before.
static bool suitsVectors(Value value, const Access &place) {
  Dims dims = getDims(value);
  if (dims.empty() || dims.back() == 1 || place.strides.back() == 1)
    return true;
  auto kernel = value.getDefiningOp<KernelOp>();
  return kernel && kernel.getNumResults() == 1 && dims.size() > 1 && place.strides.end()[-2] == 1 &&
         !plan::isShort(dims.end()[-2]) &&
         llvm::all_of(kernel.getBody()->without_terminator(),
                      [](Operation &op) { return op.hasTrait<Pointwise>() || isa<GatherOp>(op); });
}

/// The place to which a later op would copy the value: an output, a state, or a part of a pad or a
/// concat.
std::optional<Access> Placement::findDestination(Value value, unsigned stretch) {
  SmallVector<OpOperand *> joins;
  for (OpOperand &use : value.getUses()) {
    Operation *user = use.getOwner();
    if (user->getBlock() != value.getParentBlock())
      continue;
    if (std::optional<Access> output = findOutput(use))
      return output;
    if (isStateWrite(user) && stretches.at(user) == stretch)
      if (std::optional<Access> target = findTarget(user))
        return target;
    if (getRank(value) > 0 && isa<PadOp, ConcatOp>(user))
      joins.push_back(&use);
  }
  // Copies from one join to another would each have strides, and so a kernel, of their own.
  if (joins.size() == 1 && stretches.at(joins.front()->getOwner()) == stretch) {
    // Other users read the part where it lies, which is slower in the caller's memory. That costs
    // less than a copy if they take only slices, as a reflected border does.
    Access part = getPart(*joins.front());
    bool isHardlyRead = llvm::all_of(value.getUsers(), llvm::IsaPred<SliceOp, PadOp, ConcatOp>);
    return isHardlyRead || part.allowsOverread() ? std::optional(part) : std::nullopt;
  }

  Operation *view = value.hasOneUse() ? *value.user_begin() : nullptr;
  if (!isa_and_present<ReshapeOp, TransposeOp>(view) || stretches.at(view) != stretch)
    return std::nullopt;
  std::optional<Access> after = findDestination(view->getResult(0), stretch);
  return after ? placeInputOf(view, *after) : std::nullopt;
}

Access Placement::choosePlace(Value value) {
  if (std::optional<Access> place = findDestination(value, stretches.at(value.getDefiningOp()));
      place && suitsVectors(value, *place))
    return *place;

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
  if (Operation *read = value.getDefiningOp(); isStateRead(read) || castsManyHalves(read))
    return locate(read->getOperand(0));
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
  // Windows read an element several times, so it pays to make their channels adjacent first. The
  // taps of an unrolled pool are slices, and their kernel can take any order.
  bool needsChannels =
      isa<WindowOp>(view) && !llvm::all_of(view->getUsers(), llvm::IsaPred<SliceOp>);
  Access source = needsChannels ? locateWithAdjacentRows(input) : locate(input);
  if (std::optional<Layout> layout = view.applyTo(source))
    return source.with(*layout);
  return copyToArena(input).with(Layout::contiguous(getDims(view->getResult(0))));
}

Access Placement::locateWithAdjacentRows(Value value) {
  if (Access place = locate(value); place.strides.back() == 1 || getDims(value).back() == 1)
    return place;
  if (auto repeat = value.getDefiningOp<BroadcastOp>();
      repeat && locate(value).strides.back() != 0) {
    Access source = locateWithAdjacentRows(repeat.getInput());
    return source.with(*repeat.applyTo(source));
  }
  Access &copy = adjacentCopies[{builder.getInsertionBlock(), value}];
  if (!copy.buffer)
    copy = copyToArena(value);
  return copy;
}

Access Placement::copyToArena(Value value) {
  Access target = allocate(builder, getElementTypeOrSelf(value), getDims(value));
  copy(builder, getDims(value), locate(value), target);
  return target;
}

void Placement::fill(const Access &target, Value value) {
  // A reshape that is no view would be copied twice.
  if (auto reshape = value.getDefiningOp<ReshapeOp>();
      reshape && !places.contains(value) && !reshape.applyTo(locate(reshape.getInput())))
    if (std::optional<Access> before = placeInputOf(reshape, target);
        before && suitsVectors(reshape.getInput(), *before))
      return fill(*before, reshape.getInput());

  Access source = locate(value);
  Dims dims = getDims(value);
  // The stride of an axis of one element plays no part.
  auto getStrides = [&](const Access &access) {
    return access.spread(dims, llvm::size(dims), 0).strides;
  };
  if (source.buffer != target.buffer || source.offset != target.offset ||
      getStrides(source) != getStrides(target))
    copy(builder, dims, source, target);
}
