#include "Support/ModelCopy.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

ModelCopy::ModelCopy(func::FuncOp original)
    : module(ModuleOp::create(original->getParentOp()->getLoc())),
      function(cast<func::FuncOp>(original->clone(copies))) {
  module->push_back(function);
}

Value ModelCopy::addInput(Type type) {
  unsigned index = function.getNumArguments();
  // Fails only for a function type that cannot be changed.
  (void)function.insertArgument(index, type, {}, function.getLoc());
  return function.getArgument(index);
}

static Operation *getOwner(Value value) { return value.getParentBlock()->getParentOp(); }

bool quantizer::hasControlFlow(func::FuncOp function) {
  return !collectOps<BindingOpInterface>(function).empty();
}

bool quantizer::canExpose(Value value) {
  Operation *owner = getOwner(value);
  if (owner->getParentOfType<LoopOp>() || value.getParentRegion()->getParentOfType<RaggedLoopOp>())
    return false;
  if (!isa<LoopOp>(owner))
    return true;
  llvm::StringSet<> changing;
  for (BindingOpInterface op : collectOps<BindingOpInterface>(owner))
    changing.insert_range(op.getBoundSymbols());
  return llvm::all_of(getDims(value),
                      [&](const Dim &size) { return findSymbols(size, changing).empty(); });
}

void ModelCopy::replaceByInput(Value original) {
  Value value = copies.lookup(original);
  Dim size = Dim::symbol("given " + std::to_string(function.getNumArguments()));
  bool hasOwnType = !hasControlFlow(function);
  Value given =
      addInput(hasOwnType ? value.getType() : getTensorType(size, getElementTypeOrSelf(value)));
  ImplicitLocOpBuilder b(value.getLoc(), value.getContext());
  b.setInsertionPointAfterValue(value);
  if (auto loop = dyn_cast<LoopOp>(getOwner(value))) {
    Dim count = product(getDims(value));
    given = SliceOp::create(b, given, 0, count * Dim::symbol(loop.getCounter()), count);
  }
  value.replaceAllUsesWith(hasOwnType ? given : ReshapeOp::create(b, given, getDims(value)));
}

/// Replaces an op by one with further results, and keeps `values` up to date.
static Operation *addResults(Operation *op, TypeRange more, MutableArrayRef<Value> values) {
  OperationState state(op->getLoc(), op->getName(), op->getOperands(), op->getResultTypes(),
                       op->getAttrs());
  state.addTypes(more);
  for (Region &region : op->getRegions())
    state.addRegion()->takeBody(region);
  Operation *wider = OpBuilder(op).create(state);
  for (Value &value : values)
    if (value.getDefiningOp() == op)
      value = wider->getResult(cast<OpResult>(value).getResultNumber());
  op->replaceAllUsesWith(wider->getResults().drop_back(more.size()));
  op->erase();
  return wider;
}

static void addYield(Block &block, Value value) {
  block.getTerminator()->insertOperands(block.getTerminator()->getNumOperands(), value);
}

/// Has the loop yield a value, and returns the type of its stack.
static Type yieldFrom(LoopOp loop, Value value) {
  addYield(*loop.getBody(), value);
  Dims dims = getDims(value);
  dims.insert(dims.begin(),
              loop.getConditional() ? Dim::symbol(loop.getCounter()) : loop.getLimit().getValue());
  return getTensorType(dims, getElementTypeOrSelf(value));
}

/// Has the value's region yield it, and the other one an empty tensor. Returns the result's type.
static Type yieldFrom(IfOp branch, Value value, int64_t &symbolCount) {
  Block &own = *value.getParentBlock();
  Block &other = branch->getRegion(1 - own.getParent()->getRegionNumber()).front();
  ImplicitLocOpBuilder b(value.getLoc(), own.getTerminator());
  Dims dims = getDims(value);
  if (dims.size() < 2) {
    dims.insert(dims.begin(), 1);
    value = ReshapeOp::create(b, value, dims);
  }
  addYield(own, value);

  Dims empty = dims;
  SmallVector<Attribute> binds(branch.getBinds().getValue());
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (axis > 0 && dims[axis].getConstant())
      continue;
    std::string name = "exposed " + std::to_string(symbolCount++);
    binds.push_back(b.getStringAttr(name));
    dims[axis] = Dim::symbol(name);
    empty[axis] = 0;
  }
  branch.setBindsAttr(b.getArrayAttr(binds));
  b.setInsertionPoint(other.getTerminator());
  Type element = getElementTypeOrSelf(value);
  addYield(other, BroadcastOp::create(b, createScalar(b, b.getLoc(), element, 0), empty));
  return getTensorType(dims, element);
}

/// Replaces those of `values` that lie directly in the op's regions by further results.
static void hoistToResults(Operation *op, MutableArrayRef<Value> values, int64_t &symbolCount) {
  auto inner = llvm::filter_to_vector(llvm::make_pointer_range(values),
                                      [&](Value *value) { return getOwner(*value) == op; });
  if (inner.empty())
    return;
  bool isLoop = isa<LoopOp>(op);
  auto types = llvm::map_to_vector(inner, [&](Value *value) {
    return isLoop ? yieldFrom(cast<LoopOp>(op), *value)
                  : yieldFrom(cast<IfOp>(op), *value, symbolCount);
  });
  Operation *wider = addResults(op, types, values);
  ImplicitLocOpBuilder b(wider->getLoc(), wider->getContext());
  b.setInsertionPointAfter(wider);
  for (auto [value, result] : llvm::zip(inner, wider->getResults().take_back(inner.size()))) {
    *value = result;
    if (Dims dims = getDims(result); isLoop && dims.size() > 2) {
      dims[1] = dims[0] * dims[1];
      *value = ReshapeOp::create(b, result, ArrayRef(dims).drop_front());
    }
  }
}

void ModelCopy::expose(ArrayRef<Value> originals) {
  auto values = llvm::map_to_vector(originals, [&](Value value) { return copies.lookup(value); });
  int64_t symbolCount = 0;
  // Inner regions come first, so a value moves out one level at a time.
  function.walk([&](Operation *op) {
    if (isa<IfOp, LoopOp>(op))
      hoistToResults(op, values, symbolCount);
  });
  function.front().getTerminator()->setOperands(values);
  function.removeResAttrsAttr();
  function.setFunctionType(FunctionType::get(function.getContext(), function.getArgumentTypes(),
                                             ValueRange(values).getTypes()));
}

FailureOr<ModelRunner::Program>
quantizer::compileProbe(func::FuncOp function, ArrayRef<Value> values, ModelRunner &runner) {
  ModelCopy copy(function);
  copy.expose(values);
  return runner.compile(std::move(copy.module));
}
