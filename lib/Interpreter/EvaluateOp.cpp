// Dispatch on the op, and the ops that only move elements.

#include "OpFamilies.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "quantc/Interpreter/HalfWeights.h"
#include "quantc/Interpreter/Seed.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::interpreter;

int64_t qc::evaluateDim(const Dim &dim, const SymbolValues &symbols) {
  Dim value = dim.substitute([&](const Dim::Atom &atom) -> std::optional<Dim> {
    if (atom.kind != Dim::Atom::Kind::Symbol)
      return std::nullopt;
    return symbols.at(atom.name);
  });
  return value.getConstant().value_or(0);
}

static void concat(ArrayRef<Tensor> inputs, int64_t axis, Tensor &result) {
  int64_t next = 0;
  for (int64_t before = 0; next < result.size(); ++before) {
    for (const Tensor &input : inputs) {
      int64_t run = ShapedType::getNumElements(input.getShape().drop_front(axis));
      result.copyRun(next, input, before * run, run);
      next += run;
    }
  }
}

static llvm::Error gather(GatherOp op, const Tensor &input, const Tensor &indices, Tensor &result) {
  AxisSplit split(input.getShape(), op.getAxis());
  for (int64_t run = 0; run * split.inner < result.size(); ++run) {
    int64_t index = indices.getInt(run % indices.size());
    if (index < -split.size || index >= split.size)
      return llvm::createStringError(describeBadIndex(op));
    int64_t from = split.index(run / indices.size(), index < 0 ? index + split.size : index, 0);
    result.copyRun(run * split.inner, input, from, split.inner);
  }
  return llvm::Error::success();
}

static llvm::Error scatter(ScatterOp op, ArrayRef<Tensor> operands, Tensor &result) {
  const Tensor &indices = operands[1], &updates = operands[2];
  int64_t rows = result.getShape()[0], width = result.getShape()[1];
  result.copyRun(0, operands[0], 0, result.size());
  for (int64_t i = 0; i < indices.size() && width > 0; ++i) {
    int64_t row = indices.getInt(i);
    if (row < -rows || row >= rows)
      return llvm::createStringError(describeBadIndex(op));
    int64_t start = (row < 0 ? row + rows : row) * width;
    Tensor changed = combine(op.getCombiner(), result.copyStrided(width, 1, start),
                             updates.copyStrided(width, 1, i * width));
    result.copyRun(start, changed, 0, width);
  }
  return llvm::Error::success();
}

static void pad(const Tensor &input, const Tensor &fill, ArrayRef<int64_t> before, Tensor &result) {
  for (int64_t i = 0; i < result.size(); ++i)
    result.copyRun(i, fill, 0, 1);
  if (input.size() == 0)
    return;
  SmallVector<int64_t> from = input.getStrides(), to = result.getStrides();
  int64_t run = input.getRank() ? input.getShape().back() : 1;
  for (int64_t i = 0; i < input.size(); i += run)
    result.copyRun(linearize(before, to) + linearize(delinearize(i, from), to), input, i, run);
}

static void suppress(ArrayRef<Tensor> operands, int64_t limit, Tensor &result) {
  using Box = Functions<ScalarArithmetic<float>>::Box;
  std::vector<Box> kept;
  for (int64_t i = 0; i < result.size() && llvm::size(kept) < limit; ++i) {
    Box box = {operands[0].getFloat(i), operands[1].getFloat(i), operands[2].getFloat(i),
               operands[3].getFloat(i)};
    if (llvm::any_of(kept, [&](const Box &better) {
          return getFunctions().overlap(box, better) > operands[4].getFloat(0);
        }))
      continue;
    kept.push_back(box);
    result.setInt(i, 1);
  }
}

static std::optional<Tensor> evaluateView(Operation *op, ArrayRef<Tensor> operands,
                                          ArrayRef<int64_t> shape, const SymbolValues &symbols) {
  if (isa<ReshapeOp>(op))
    return operands[0].reshape(shape);
  if (isa<BroadcastOp>(op))
    return operands[0].broadcast(shape);
  if (auto transpose = dyn_cast<TransposeOp>(op))
    return operands[0].copyStrided(shape,
                                   applyPermutation(operands[0].getStrides(), transpose.getPerm()));
  if (auto window = dyn_cast<WindowOp>(op)) {
    SmallVector<int64_t> strides = operands[0].getStrides();
    int64_t axis = window.getAxis();
    strides.insert(strides.begin() + axis + 1, strides[axis] * window.getDilation());
    strides[axis] *= window.getStep();
    return operands[0].copyStrided(shape, strides);
  }
  if (auto slice = dyn_cast<SliceOp>(op)) {
    SmallVector<int64_t> strides = operands[0].getStrides();
    int64_t offset = evaluateDim(slice.getStart().getValue(), symbols) * strides[slice.getAxis()];
    strides[slice.getAxis()] *= shape[slice.getAxis()] > 1 ? slice.getStep() : 1;
    return operands[0].copyStrided(shape, strides, offset);
  }
  return std::nullopt;
}

/// A cache or a state is represented by the tensor that it holds, and starts as zeros.
static Tensor evaluateStateOp(Operation *op, ArrayRef<Tensor> operands, ArrayRef<int64_t> shape) {
  if (isa<StateUpdateOp>(op))
    return operands[1];
  Tensor result(getContents(op->getResult(0).getType()).getElementType(), shape);
  if (auto append = dyn_cast<CacheAppendOp>(op))
    concat(operands, append.getAxis(), result);
  if (!isStateRead(op))
    return result;
  const Tensor &stored = operands[0];
  if (stored.getElementType() == result.getElementType())
    return stored;
  if (isHalf(stored.getElementType()))
    return widenHalves(stored);
  for (int64_t i = 0; i < result.size(); ++i)
    result.setFloat(i, static_cast<float>(stored.getInt(i)));
  return result;
}

static llvm::Error refuseUnknown(Operation *op) {
  return llvm::createStringError("the interpreter has no case for '" +
                                 op->getName().getStringRef() + "'");
}

llvm::Expected<Tensor> qc::evaluateOp(Operation *op, ArrayRef<Tensor> operands,
                                      const SymbolValues &symbols) {
  if (auto constant = dyn_cast<ConstantOp>(op))
    return Tensor::fromAttr(constant.getValue());

  auto evaluateDims = [&](ArrayRef<Dim> dims) {
    return llvm::map_to_vector(dims, [&](const Dim &dim) { return evaluateDim(dim, symbols); });
  };
  SmallVector<int64_t> shape = evaluateDims(getDims(op->getResult(0)));
  if (!fitsInMemory(shape))
    return llvm::createStringError(getNodeName(op) + ": the result has more than " +
                                   Twine(kMaxElements) + " elements");
  if (std::optional<Tensor> view = evaluateView(op, operands, shape, symbols))
    return *view;
  if (isStateOp(op))
    return evaluateStateOp(op, operands, shape);

  Tensor result(getElementTypeOrSelf(op->getResult(0)), shape);
  if (auto sizes = dyn_cast<SizesOp>(op)) {
    Dims values = sizes.getValues().toDims();
    for (int64_t i = 0; i < result.size(); ++i)
      result.setInt(i, evaluateDim(values[i], symbols));
  } else if (isa<SeedOp>(op)) {
    result.setInt(0, symbols.at(kSeedSymbol.str()));
    result.setInt(1, symbols.at(kStreamSymbol.str()));
  } else if (isa<IotaOp>(op)) {
    for (int64_t i = 0; i < result.size(); ++i)
      result.setInt(i, i);
  } else if (op->hasTrait<Pointwise>()) {
    auto expanded = llvm::map_to_vector(op->getOpOperands(), [&](OpOperand &operand) {
      return operands[operand.getOperandNumber()].broadcast(shape, getFirstResultAxis(operand));
    });
    if (!evaluatePointwise(op, expanded, result))
      return refuseUnknown(op);
  } else if (auto join = dyn_cast<ConcatOp>(op)) {
    concat(operands, join.getAxis(), result);
  } else if (auto lookup = dyn_cast<GatherOp>(op)) {
    if (llvm::Error error = gather(lookup, operands[0], operands[1], result))
      return error;
  } else if (auto update = dyn_cast<ScatterOp>(op)) {
    if (llvm::Error error = scatter(update, operands, result))
      return error;
  } else if (auto padding = dyn_cast<PadOp>(op)) {
    pad(operands[0], operands[1], evaluateDims(padding.getBefore().toDims()), result);
  } else if (auto suppression = dyn_cast<SuppressOp>(op)) {
    suppress(operands, evaluateDim(suppression.getLimit().getValue(), symbols), result);
  } else if (auto matrixProduct = dyn_cast_if_present<ProductOpInterface>(op)) {
    evaluateProduct(matrixProduct, operands, result);
  } else if (auto blockProduct = dyn_cast<BlockDenseOp>(op)) {
    evaluateBlockProduct(blockProduct, operands, result);
  } else if (isa<IndexedDenseOp>(op)) {
    evaluateIndexedProduct(operands, result);
  } else if (operands.size() != 1 || !evaluateReduction(op, operands[0], result)) {
    return refuseUnknown(op);
  }
  return result;
}
