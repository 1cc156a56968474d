// Builds the kernel that fills each stored value.

#include "Planner.h"

#include "quantc/Interpreter/Functions.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

using Place = Buffer::Place;

SmallVector<Access *> Kernel::getAccesses() {
  SmallVector<Access *> accesses = {&result, &lhs, &rhs};
  for (Term &term : terms)
    accesses.push_back(&term.access);
  for (Kernel &stage : stages)
    accesses.append(stage.getAccesses());
  llvm::erase_if(accesses, [](const Access *access) { return !access->buffer; });
  return accesses;
}

static unsigned addTerm(Kernel &kernel, Term term) {
  kernel.terms.push_back(std::move(term));
  return kernel.terms.size() - 1;
}

static unsigned addLoad(Kernel &kernel, const Access &access) {
  return addTerm(kernel, {nullptr, {}, access});
}

/// Makes the loop nest as shallow, and its inner loops as long, as its accesses allow.
static void simplifyLoops(Kernel &kernel) {
  SmallVector<Access *> accesses = kernel.getAccesses();
  Dims &shape = kernel.shape;
  if (!kernel.endsInPointwiseOps())
    return;
  collapseAxes(shape, accesses, kernel.kind == Kernel::Kind::Map ? 0 : 1);
  if (shape.empty())
    insertAxis(shape, accesses, 0);
  // Lanes that are mostly idle cost more than lanes that are not adjacent.
  auto isShort = [](const Dim &size) { return (kLanes / 4 - size).isKnownNonNegative(); };
  if (size_t rank = shape.size(); kernel.kind == Kernel::Kind::Map && rank > 1 &&
                                  isShort(shape[rank - 1]) && !isShort(shape[rank - 2])) {
    std::swap(shape[rank - 1], shape[rank - 2]);
    for (Access *access : accesses)
      std::swap(access->strides[rank - 1], access->strides[rank - 2]);
  }
  // The rows of a product all meet the same matrix.
  if (kernel.kind == Kernel::Kind::Product &&
      (shape.size() == 1 || kernel.rhs.strides[shape.size() - 2] != 0))
    insertAxis(shape, accesses, shape.size() - 1);
}

/// Adds the qc.value_range ops that see all the value's elements and no others.
static void findRangeOps(Value value, SmallVectorImpl<Operation *> &found) {
  for (Operation *user : value.getUsers()) {
    if (isa<ValueRangeOp>(user))
      found.push_back(user);
    else if (isa<ReshapeOp, TransposeOp>(user))
      findRangeOps(user->getResult(0), found);
  }
}

void Planner::addKernel(Kernel kernel) {
  kernel.source = planned;
  plan.kernels.push_back(std::move(kernel));
}

void Planner::addCopy(ArrayRef<Dim> dims, const Access &from, const Access &to) {
  Kernel kernel;
  kernel.shape.assign(dims);
  addLoad(kernel, from);
  kernel.result = to;
  addKernel(std::move(kernel));
}

const Buffer *Planner::addZeroedRange(ArrayRef<Operation *> rangeOps) {
  Type f32 = Float32Type::get(function.getContext());
  Access range = placeInArena(f32, Dim(2));
  addCopy(Dim(2), placeInWeights(Tensor(f32, {2})), range);
  for (Operation *op : rangeOps)
    homes[op->getResult(0)] = range;
  return range.buffer;
}

unsigned Planner::addGatherTerm(Kernel &kernel, GatherOp op,
                                DenseMap<Operation *, unsigned> &added) {
  Value indices = op.getIndices();
  int64_t axis = op.getAxis();
  unsigned index =
      fused.contains(indices.getDefiningOp())
          ? addOpTerm(kernel, indices.getDefiningOp(), added)
          : addLoad(kernel, getHome(indices).spread(getDims(indices), getRank(op), axis));
  Access table = getHome(op.getInput());
  Dim stride = table.strides[axis];
  table.strides.insert(table.strides.erase(table.strides.begin() + axis), getRank(indices), 0);
  return addTerm(kernel, {op, {index}, table, stride});
}

unsigned Planner::addOpTerm(Kernel &kernel, Operation *op, DenseMap<Operation *, unsigned> &added) {
  if (auto found = added.find(op); found != added.end())
    return found->second;
  unsigned term = 0;
  if (auto gather = dyn_cast<GatherOp>(op)) {
    term = addGatherTerm(kernel, gather, added);
  } else if (std::optional<Product> product = Product::match(op)) {
    addProductOperands(kernel, *product);
    term = addTerm(kernel, {op, {}});
  } else {
    auto operands = llvm::map_to_vector(op->getOpOperands(), [&](OpOperand &use) {
      Value operand = use.get();
      if (fused.contains(operand.getDefiningOp()))
        return addOpTerm(kernel, operand.getDefiningOp(), added);
      return addLoad(kernel, getHome(operand).spread(getDims(operand), getRank(op->getResult(0)),
                                                     getFirstResultAxis(use)));
    });
    term = addTerm(kernel, {op, operands});
    if (isa<SoftmaxOp, LayerNormOp>(op))
      kernel.kind = Kernel::Kind::Rows;
    else if (!op->hasTrait<Pointwise>())
      kernel.kind = isa<TopKOp>(op) ? Kernel::Kind::TopK : Kernel::Kind::Reduction;
  }
  if (!op->hasTrait<Pointwise>())
    kernel.anchor = term;
  return added[op] = term;
}

void Planner::planComputation(Operation *root) {
  Value result = root->getResult(0);
  Kernel kernel;
  kernel.shape =
      getDims(root->hasTrait<Reduction>() || isa<TopKOp>(root) ? root->getOperand(0) : result);
  DenseMap<Operation *, unsigned> added;
  addOpTerm(kernel, root, added);
  kernel.result = placeResult(result);

  SmallVector<Operation *> rangeOps;
  findRangeOps(result, rangeOps);
  if (!rangeOps.empty() && kernel.endsInPointwiseOps())
    kernel.range = addZeroedRange(rangeOps);
  addKernel(std::move(kernel));
}

void Planner::planPart(OpOperand &input) {
  Access part = getPart(input), home = getHome(input.get());
  if (home.buffer != part.buffer)
    addCopy(getDims(input.get()), home, part);
}

void Planner::planBorders(PadOp op) {
  Access fill = getHome(op.getFill()).spread({}, getRank(op), 0), whole = placeResult(op);
  Dims inner = getDims(op.getInput()), before = op.getBefore().toDims(), after = op.getAfter();
  Dims shape = getDims(op), start(shape.size(), 0);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    for (bool isAfter : {false, true}) {
      shape[axis] = isAfter ? after[axis] : before[axis];
      start[axis] = isAfter ? before[axis] + inner[axis] : 0;
      if (shape[axis] != 0)
        addCopy(shape, fill, whole.moveTo(start));
    }
    shape[axis] = inner[axis];
    start[axis] = before[axis];
  }
}

void Planner::planScatter(ScatterOp op) {
  Kernel kernel;
  kernel.kind = Kernel::Kind::Scatter;
  kernel.shape = getDims(op.getUpdates());
  kernel.result = placeResult(op);
  addCopy(getDims(op), getHome(op.getInput()), kernel.result);
  unsigned indices = addLoad(kernel, getHome(op.getIndices()).spread(kernel.shape.front(), 2, 0));
  addTerm(kernel, {op, {indices, addLoad(kernel, getHome(op.getUpdates()))}});
  addKernel(std::move(kernel));
}

void Planner::planOp(Operation *op) {
  planned = op;
  Value result = op->getResult(0);
  if (auto constant = dyn_cast<ConstantOp>(op)) {
    homes[result] = placeInWeights(Tensor::fromAttr(constant.getValue()));
  } else if (isa<ConcatOp>(op)) {
    for (OpOperand &input : op->getOpOperands())
      planPart(input);
  } else if (auto pad = dyn_cast<PadOp>(op)) {
    planPart(pad.getInputMutable());
    planBorders(pad);
  } else if (auto scatter = dyn_cast<ScatterOp>(op)) {
    planScatter(scatter);
  } else if (isa<ValueRangeOp>(op)) {
    if (homes.contains(result))
      return;
    Kernel kernel;
    kernel.shape = getDims(op->getOperand(0));
    addLoad(kernel, getHome(op->getOperand(0)));
    kernel.range = addZeroedRange(op);
    addKernel(std::move(kernel));
  } else {
    planComputation(op);
  }
}

Plan Planner::run() {
  for (BlockArgument input : function.getArguments())
    homes[input] = Access::contiguous(addBuffer({Place::Input, input.getArgNumber()}),
                                      getElementTypeOrSelf(input), getDims(input));
  for (Operation &op : function.front())
    if (op.getNumResults() == 1 && !fused.contains(&op) && !isView(&op))
      planOp(&op);
  planned = function.front().getTerminator();
  for (OpOperand &returned : planned->getOpOperands()) {
    Access home = getHome(returned.get());
    if (home.buffer->place != Place::Output || home.buffer->index != returned.getOperandNumber())
      addCopy(getDims(returned.get()), home, placeOutput(returned));
  }
  chainKernels(plan);
  llvm::for_each(plan.kernels, simplifyLoops);
  return std::move(plan);
}

Plan codegen::planKernels(func::FuncOp function, const Target &target) {
  return Planner(function, target).run();
}
