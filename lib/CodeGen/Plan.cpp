// Gives each stored value a place, and builds the kernel that fills it.

#include "Plan.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

using Place = Buffer::Place;

SmallVector<Access *> Kernel::getAccesses() {
  SmallVector<Access *> accesses = {&result, &lhs, &rhs};
  for (Term &term : terms)
    accesses.push_back(&term.access);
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
  if (kernel.kind == Kernel::Kind::Sum || kernel.kind == Kernel::Kind::Pack)
    return;
  collapseAxes(shape, accesses, kernel.kind == Kernel::Kind::Map ? 0 : 1);
  if (shape.empty())
    insertAxis(shape, accesses, 0);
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

namespace {

class Planner {
public:
  Planner(func::FuncOp function, const Target &target, const SymbolValues &likelySizes)
      : function(function), target(target), likelySizes(likelySizes),
        fused(findFusedOps(function)) {}

  Plan run();

private:
  const Buffer *addBuffer(Buffer buffer) { return &plan.buffers.emplace_back(std::move(buffer)); }
  Access placeInWeights(const Tensor &data);
  Access placeInArena(Type element, ArrayRef<Dim> dims);
  Access placeOutput(OpOperand &returned);
  Access placeResult(Value value);

  void addKernel(Kernel kernel);
  void addCopy(ArrayRef<Dim> dims, const Access &from, const Access &to);
  Access copyToArena(Value value);
  const Buffer *addZeroedRange(ArrayRef<Operation *> rangeOps);

  void planOp(Operation *op);
  void planConcat(ConcatOp op);
  void planComputation(Operation *root);
  unsigned addOpTerm(Kernel &kernel, Operation *op, DenseMap<Operation *, unsigned> &added);
  unsigned addGatherTerm(Kernel &kernel, GatherOp op);
  void addProductOperands(Kernel &kernel, const Product &product);
  Access packRhs(const Product &product, const std::shared_ptr<const Panels> &panels);

  func::FuncOp function;
  const Target &target;
  const SymbolValues &likelySizes;
  DenseSet<Operation *> fused;
  DenseMap<Value, Access> homes;
  Plan plan;
};

} // namespace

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
  for (OpOperand &use : value.getUses())
    if (isa<func::ReturnOp>(use.getOwner()))
      return placeOutput(use);
  // Storing in the order of the only user lets a reshape after it stay a view.
  auto transpose = value.hasOneUse() ? dyn_cast<TransposeOp>(*value.user_begin()) : nullptr;
  if (!transpose || getRank(value) == 0 || transpose.getPerm().back() != getRank(value) - 1 ||
      llvm::none_of(transpose->getUsers(), llvm::IsaPred<ReshapeOp>))
    return placeInArena(getElementTypeOrSelf(value), getDims(value));
  Access access = placeInArena(getElementTypeOrSelf(value), getDims(transpose));
  access.strides = applyPermutation(access.strides, invertPermutationVector(transpose.getPerm()));
  return access;
}

void Planner::addKernel(Kernel kernel) {
  simplifyLoops(kernel);
  plan.kernels.push_back(std::move(kernel));
}

void Planner::addCopy(ArrayRef<Dim> dims, const Access &from, const Access &to) {
  Kernel kernel;
  kernel.shape.assign(dims);
  addLoad(kernel, from);
  kernel.result = to;
  addKernel(std::move(kernel));
}

Access Planner::copyToArena(Value value) {
  Access copy = placeInArena(getElementTypeOrSelf(value), getDims(value));
  addCopy(getDims(value), homes.at(value), copy);
  return copy;
}

const Buffer *Planner::addZeroedRange(ArrayRef<Operation *> rangeOps) {
  Type f32 = Float32Type::get(function.getContext());
  Access range = placeInArena(f32, Dim(2));
  addCopy(Dim(2), placeInWeights(Tensor(f32, {2})), range);
  for (Operation *op : rangeOps)
    homes[op->getResult(0)] = range;
  return range.buffer;
}

Access Planner::packRhs(const Product &product, const std::shared_ptr<const Panels> &panels) {
  int64_t rank = getRank(product.getResult());
  bool isDense = isa<DenseOp>(product.op);
  if (auto weights = product.rhs.getDefiningOp<ConstantOp>(); weights && isDense)
    return placeInWeights(panels->pack(Tensor::fromAttr(weights.getValue()))).spread({}, rank, 0);

  Kernel kernel;
  kernel.kind = Kernel::Kind::Pack;
  kernel.panels = panels;
  kernel.shape = getDims(product.rhs);
  Access source = homes.at(product.rhs);
  if (isDense) {
    std::swap(kernel.shape[0], kernel.shape[1]);
    std::swap(source.strides[0], source.strides[1]);
  }
  addLoad(kernel, source);

  Dims batch(ArrayRef(kernel.shape).drop_back(2)), dims = batch;
  dims.push_back(panels->getMatrixElements());
  Access packed = placeInArena(source.element, dims);
  kernel.result = packed.spread(batch, getRank(product.rhs), 0);
  addKernel(std::move(kernel));
  return packed.spread(batch, rank, 0);
}

void Planner::addProductOperands(Kernel &kernel, const Product &product) {
  Type lhsType = getElementTypeOrSelf(product.lhs);
  const Dot &dot = !product.isInteger() ? target.floatDot
                                        : *llvm::find_if(target.integerDots, [&](const Dot &each) {
                                            return each.getLhsType(lhsType.getContext()) == lhsType;
                                          });
  Dim columns = kernel.shape.back();
  kernel.kind = Kernel::Kind::Product;
  kernel.panels = std::make_shared<Panels>(dot, product.getDepth(), columns,
                                           std::max<int64_t>(evaluateDim(columns, likelySizes), 1));
  kernel.rhs = packRhs(product, kernel.panels);

  // Rows are read in whole steps. The excess meets the zeros that pad the panels.
  kernel.lhs = homes.at(product.lhs);
  bool overreads = !product.getDepth().divideExactly(kernel.panels->getStepDepth());
  if ((kernel.lhs.strides.back() != 1 && product.getDepth() != 1) ||
      (overreads && !kernel.lhs.buffer->allowsOverread()))
    kernel.lhs = copyToArena(product.lhs);
  kernel.lhs.strides.back() = 0;
}

unsigned Planner::addGatherTerm(Kernel &kernel, GatherOp op) {
  Value indices = op.getIndices();
  int64_t axis = op.getAxis();
  unsigned index = addLoad(kernel, homes.at(indices).spread(getDims(indices), getRank(op), axis));
  Access table = homes.at(op.getInput());
  Dim stride = table.strides[axis];
  table.strides.insert(table.strides.erase(table.strides.begin() + axis), getRank(indices), 0);
  return addTerm(kernel, {op, {index}, table, stride});
}

unsigned Planner::addOpTerm(Kernel &kernel, Operation *op, DenseMap<Operation *, unsigned> &added) {
  if (auto found = added.find(op); found != added.end())
    return found->second;
  unsigned term = 0;
  if (auto gather = dyn_cast<GatherOp>(op)) {
    term = addGatherTerm(kernel, gather);
  } else if (std::optional<Product> product = Product::match(op)) {
    addProductOperands(kernel, *product);
    term = addTerm(kernel, {op, {}});
  } else {
    auto operands = llvm::map_to_vector(op->getOpOperands(), [&](OpOperand &use) {
      Value operand = use.get();
      if (fused.contains(operand.getDefiningOp()))
        return addOpTerm(kernel, operand.getDefiningOp(), added);
      return addLoad(kernel, homes.at(operand).spread(getDims(operand), getRank(op->getResult(0)),
                                                      getFirstResultAxis(use)));
    });
    term = addTerm(kernel, {op, operands});
    if (!op->hasTrait<Pointwise>())
      kernel.kind = isa<SumOp>(op) ? Kernel::Kind::Sum : Kernel::Kind::Rows;
  }
  if (!op->hasTrait<Pointwise>())
    kernel.anchor = term;
  return added[op] = term;
}

void Planner::planComputation(Operation *root) {
  Value result = root->getResult(0);
  Kernel kernel;
  kernel.shape = getDims(isa<SumOp>(root) ? root->getOperand(0) : result);
  DenseMap<Operation *, unsigned> added;
  addOpTerm(kernel, root, added);
  kernel.result = homes[result] = placeResult(result);

  SmallVector<Operation *> rangeOps;
  findRangeOps(result, rangeOps);
  if (!rangeOps.empty() && kernel.kind != Kernel::Kind::Sum)
    kernel.range = addZeroedRange(rangeOps);
  addKernel(std::move(kernel));
}

void Planner::planConcat(ConcatOp op) {
  Access next = homes[op] = placeResult(op);
  for (Value input : op.getInputs()) {
    addCopy(getDims(input), homes.at(input), next);
    next.offset = next.offset + getDims(input)[op.getAxis()] * next.strides[op.getAxis()];
  }
}

void Planner::planOp(Operation *op) {
  Value result = op->getResult(0);
  if (auto constant = dyn_cast<ConstantOp>(op)) {
    homes[result] = placeInWeights(Tensor::fromAttr(constant.getValue()));
  } else if (isView(op)) {
    std::optional<Access> view = homes.at(op->getOperand(0)).view(op);
    if (!view) {
      Access copy = copyToArena(op->getOperand(0));
      view = Access::contiguous(copy.buffer, copy.element, getDims(result));
    }
    homes[result] = *view;
  } else if (auto concat = dyn_cast<ConcatOp>(op)) {
    planConcat(concat);
  } else if (isa<ValueRangeOp>(op)) {
    Kernel kernel;
    kernel.shape = getDims(op->getOperand(0));
    addLoad(kernel, homes.at(op->getOperand(0)));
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
    if (op.getNumResults() == 1 && !fused.contains(&op) && !homes.contains(op.getResult(0)))
      planOp(&op);
  for (OpOperand &returned : function.front().getTerminator()->getOpOperands()) {
    const Access &home = homes.at(returned.get());
    if (home.buffer->place != Place::Output || home.buffer->index != returned.getOperandNumber())
      addCopy(getDims(returned.get()), home, placeOutput(returned));
  }
  return std::move(plan);
}

Plan codegen::planKernels(func::FuncOp function, const Target &target,
                          const SymbolValues &likelySizes) {
  return Planner(function, target, likelySizes).run();
}
