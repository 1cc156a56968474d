#include "RowStages.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

RowStages::RowStages(RaggedLoopOp loop)
    : body(loop.getBody()), length(Dim::symbol(loop.getLength())),
      symbols(llvm::from_range, loop.getBoundSymbols()) {
  if (loop.isBatchLoop()) {
    auto function = loop->getParentOfType<func::FuncOp>();
    symbols.insert_range(llvm::make_first_range(getSymbolSources(function)));
    symbols.insert_range(llvm::make_first_range(getBroadcastSymbols(function)));
  }
  for (BindingOpInterface op : body->getOps<BindingOpInterface>())
    for (StringRef name : op.getBoundSymbols()) {
      symbols.insert(name);
      binders[name] = op;
    }
  for (Operation &op : body->without_terminator())
    stages.try_emplace(&op, chooseStage(&op));
}

unsigned RowStages::getFirstLoop(Value value) const {
  return isInside(value) ? llvm::alignTo(getStage(value.getDefiningOp()), 2) : 0;
}

std::optional<int64_t> RowStages::findJoinedAxis(ArrayRef<Dim> dims) const {
  const Dim *found = llvm::find(dims, length);
  // Joining the parts of a multiple takes a further axis.
  if (found == dims.end() && llvm::size(dims) < kMaxRank)
    found = llvm::find_if(dims, [&](const Dim &size) {
      return size.divideExactly(length).value_or(0).getConstant() > 0;
    });
  return found == dims.end() ? std::nullopt : std::optional(found - dims.begin());
}

std::optional<int64_t> RowStages::findRowAxis(Value value) const {
  Dims dims = getDims(value);
  if (llvm::count_if(dims, [&](const Dim &size) { return varies(size); }) > 1)
    return std::nullopt;
  return findJoinedAxis(dims);
}

bool RowStages::canStack(Value value) const {
  return getRank(value) < kMaxRank &&
         llvm::none_of(getDims(value), [&](const Dim &size) { return varies(size); });
}

std::optional<std::pair<int64_t, Dim>> RowStages::findRows(Operation *op) const {
  Value result = op->getResult(0);
  if (std::optional<int64_t> axis = findRowAxis(result))
    return {{*axis, getDims(result)[*axis]}};
  if (canStack(result) && getRank(result) > 0 && getDims(result).front() == 1)
    return {{0, 1}};
  return std::nullopt;
}

bool RowStages::hasRows(OpOperand &operand, const Dim &rows) const {
  Value value = operand.get();
  if (rows != 1)
    return findRowAxis(value) && llvm::is_contained(getDims(value), rows);
  // A product's other operand may be a whole state, which is not worth a copy.
  Operation *op = operand.getOwner();
  if (isa<ProductOpInterface>(op) && operand.getOperandNumber() > 0)
    return false;
  return isInside(value) && canStack(value) && getRank(value) > 0 && getDims(value).front() == 1 &&
         findAxisMap(op)->getResultAxis(operand.getOperandNumber(), 0) == 0;
}

SetVector<Value> RowStages::getInputs(Operation *op) const {
  SetVector<Value> inputs(llvm::from_range, op->getOperands());
  getUsedValuesDefinedAbove(op->getRegions(), inputs);
  inputs.remove_if([&](Value input) { return !isInside(input); });
  return inputs;
}

SetVector<Operation *> RowStages::getBinders(Operation *op) const {
  SetVector<Operation *> found;
  auto visit = [&](DimAttr size) {
    for (const std::string &name : findSymbols(size.getValue(), symbols))
      if (Operation *binder = binders.lookup(name); binder && binder != op)
        found.insert(binder);
  };
  op->walk([&](Operation *inner) {
    inner->getAttrDictionary().walk(visit);
    for (Type type : llvm::concat<Type>(inner->getOperandTypes(), inner->getResultTypes()))
      type.walk(visit);
  });
  return found;
}

/// Whether a value without rows can be had for each row at little cost. It is one number for the
/// step, such as a dynamic scale, or elementwise ops combine such numbers with tensors from
/// outside.
bool RowStages::canSpread(Value value) const {
  if (!isInside(value))
    return true;
  Operation *op = value.getDefiningOp();
  if (isPacked(getStage(op)))
    return false;
  if (product(getDims(value)) == 1)
    return true;
  return op->hasTrait<Broadcasts>() && !hasOpenSize(op) &&
         llvm::all_of(op->getOperands(), [&](Value operand) { return canSpread(operand); });
}

/// Whether the op allows this operand to have another value for each row.
static bool takesValuePerRow(OpOperand &operand) {
  Operation *op = operand.getOwner();
  if (auto requantize = dyn_cast<RequantizeOp>(op))
    return !requantize.getZeroPoint() && &operand == &requantize.getScaleMutable();
  if (isa<DenseOp, BatchMatmulOp>(op))
    return operand.get() == cast<ProductOpInterface>(op).getLhsZeroPoint() &&
           llvm::count(op->getOperands(), operand.get()) == 1;
  return op->hasTrait<Broadcasts>();
}

bool RowStages::takesStacks(Operation *op) const {
  auto blocks = dyn_cast<BlockDenseOp>(op);
  bool takesAnyRank = isa<ReshapeOp, DenseOp>(op) || (blocks && !blocks.getIndexed());
  if (!op->hasTrait<Broadcasts>() && !(takesAnyRank && isInside(op->getOperand(0))))
    return false;
  return canStack(op->getResult(0)) && llvm::all_of(op->getOpOperands(), [&](OpOperand &operand) {
           return !isInside(operand.get()) ||
                  (canStack(operand.get()) &&
                   (operand.getOperandNumber() == 0 || takesValuePerRow(operand)));
         });
}

bool RowStages::treatsRowsAlone(Operation *op) const {
  std::optional<AxisMap> map = findAxisMap(op);
  std::optional<std::pair<int64_t, Dim>> found = map ? findRows(op) : std::nullopt;
  if (!found)
    return false;
  int64_t axis = found->first;
  const Dim &rows = found->second;
  auto stopIfVarying = [&](DimAttr size) {
    return varies(size.getValue()) ? WalkResult::interrupt() : WalkResult::advance();
  };
  if (!map->isIndependent(axis) || op->getAttrDictionary().walk(stopIfVarying).wasInterrupted())
    return false;
  // The scale of a term follows from all its columns, so those of several steps must not meet.
  if (auto product = dyn_cast<ProductOpInterface>(op); product &&
                                                       product.getInt16() == Int16Scales::PerTerm &&
                                                       axis == getRank(product.getResult()) - 1)
    return false;
  return llvm::all_of(op->getOpOperands(), [&](OpOperand &operand) {
    unsigned number = operand.getOperandNumber();
    if (hasRows(operand, rows))
      return map->getResultAxis(number, findRowAxis(operand.get()).value_or(0)) == axis;
    // A broadcast may take an axis whose size is known to be the length only when it runs. And an
    // axis of 1 that meets a single row need not be one that the op can repeat.
    if (std::optional<int64_t> own = map->getOperandAxis(number, axis);
        own && (getDims(operand.get())[*own] != 1 || (rows == 1 && !op->hasTrait<Broadcasts>())))
      return false;
    return !isInside(operand.get()) || (takesValuePerRow(operand) && canSpread(operand.get()));
  });
}

unsigned RowStages::chooseStage(Operation *op) const {
  unsigned latest = 0;
  for (Value input : getInputs(op))
    latest = std::max(latest, getStage(input.getDefiningOp()));
  for (Operation *binder : getBinders(op))
    latest = std::max(latest, getStage(binder));
  bool readsWeights =
      isa<ProductOpInterface, IndexedDenseOp, BlockDenseOp>(op) && !isInside(op->getOperand(1));
  if ((readsWeights || isPacked(latest)) && (takesStacks(op) || treatsRowsAlone(op)))
    return latest | 1;
  return llvm::alignTo(latest, 2);
}

/// Memory between stages is allocated before the loop that fills it, so its size must follow from
/// the offsets alone.
bool RowStages::reaches(Value value, unsigned stage) const {
  Operation *op = value.getDefiningOp();
  if (!isInside(value) || getStage(op) == stage || isPacked(getStage(op)))
    return true;
  if (isRepeated(op) && !isPacked(stage))
    return hasInputsIn(op, stage);
  return llvm::all_of(getDims(value), [&](const Dim &size) {
    return llvm::none_of(findSymbols(size, symbols),
                         [&](const std::string &name) { return binders.contains(name); });
  });
}

bool RowStages::hasInputsIn(Operation *op, unsigned stage) const {
  return llvm::all_of(getInputs(op), [&](Value input) { return reaches(input, stage); }) &&
         llvm::all_of(getBinders(op), [&](Operation *binder) {
           return isRepeated(binder) ? hasInputsIn(binder, stage) : getStage(binder) == stage;
         });
}

bool RowStages::canSplit() const {
  return llvm::all_of(stages,
                      [&](const auto &entry) { return hasInputsIn(entry.first, entry.second); });
}
