#include "mlir/Transforms/RegionUtils.h"
#include "quantc/Interpreter/HalfWeights.h"
#include "quantc/Interpreter/Interpreter.h"
#include "quantc/Interpreter/MappedFiles.h"
#include "quantc/Interpreter/SizeEvaluator.h"
#include "quantc/Transforms/Passes.h"

namespace mlir::qc {
#define GEN_PASS_DEF_FOLDCONSTANTSPASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// Builds a constant or a `qc.sizes` with the elements and with the type of `like`. Returns null if
/// neither op can have that type.
static Value materializeSizes(OpBuilder &builder, Value like, ArrayRef<Dim> elements) {
  auto type = cast<RankedTensorType>(like.getType());
  Tensor constant(type.getElementType(), type.getShape());
  for (auto [index, element] : llvm::enumerate(elements)) {
    std::optional<int64_t> value = element.getConstant();
    if (!value && (type.getRank() > 1 || type.getElementType().isInteger(1)))
      return {};
    if (!value)
      return SizesOp::create(builder, like.getLoc(), type,
                             DimsAttr::fromDims(builder.getContext(), elements));
    constant.setInt(static_cast<int64_t>(index), *value);
  }
  return ConstantOp::create(builder, like.getLoc(), constant.toAttr());
}

/// Whether the op may compute something else than its symbolic size would. A symbolic size never
/// wraps at 32 bits, and simplifies `n / n` to 1 even though `n` may be 0.
static bool mayDifferFromFormula(Operation &op, SizeEvaluator &evaluator) {
  auto isOpen = [&](Value value) {
    return llvm::any_of(evaluator.evaluate(value).value_or(Dims()),
                        [](const Dim &size) { return !size.getConstant(); });
  };
  if (isa<DivOp>(op))
    return isOpen(op.getOperand(1));
  return isa<AddOp, SubOp, MulOp>(op) && getElementTypeOrSelf(op.getResult(0)).isInteger(32) &&
         isOpen(op.getResult(0));
}

/// Lists the function's ops in the order in which they are written, including those in regions.
static SmallVector<Operation *> listOps(func::FuncOp function) {
  SmallVector<Operation *> ops;
  function.getBody().walk<WalkOrder::PreOrder>([&](Operation *op) { ops.push_back(op); });
  return ops;
}

static void foldSizes(func::FuncOp function) {
  SizeEvaluator evaluator;
  DenseSet<Value> unfoldable;
  SmallVector<Operation *> ops = listOps(function);
  for (Operation &op : llvm::make_pointee_range(ops)) {
    if (op.getNumResults() != 1 || isa<ConstantOp, SizesOp>(op) ||
        !isa_and_present<QCDialect>(op.getDialect()))
      continue;
    Value result = op.getResult(0);
    std::optional<Dims> elements = evaluator.evaluate(result);
    if (mayDifferFromFormula(op, evaluator) ||
        llvm::any_of(op.getOperands(), [&](Value v) { return unfoldable.contains(v); })) {
      unfoldable.insert(result);
    } else if (elements) {
      OpBuilder builder(&op);
      if (Value sizes = materializeSizes(builder, result, *elements))
        result.replaceAllUsesWith(sizes);
    }
  }
}

/// Whether the broadcast only pads a constant through a concat. Other broadcasts are free views,
/// and are not folded. This one would make each run copy the constant, and pack it if it is
/// weights.
static bool padsConstant(Operation &broadcast, function_ref<bool(Value)> isKnown) {
  constexpr int64_t kMaxGrowth = 8;
  auto join = broadcast.hasOneUse() ? dyn_cast<ConcatOp>(*broadcast.user_begin()) : nullptr;
  if (!join || !isFoldable(join))
    return false;
  Value padding = broadcast.getResult(0);
  Dim whole = product(getDims(join)), rest = whole - product(getDims(padding));
  return (rest * kMaxGrowth - whole).isKnownNonNegative() &&
         llvm::all_of(join.getOperands(), [&](Value v) { return v == padding || isKnown(v); });
}

/// Evaluates an op whose operands of f32 may be given as halves. So may its result, if it only
/// widens or moves them.
static std::optional<Tensor> evaluateKeepingHalves(Operation &op,
                                                   MutableArrayRef<Tensor> operands) {
  if (castsManyHalves(&op))
    return operands.front();
  if (!isa<ViewOpInterface>(op))
    for (auto [value, tensor] : llvm::zip_equal(op.getOperands(), operands))
      if (getElementTypeOrSelf(value).isF32())
        tensor = widenHalves(tensor);
  // An op that fails here is left to fail, with its message, when the model runs.
  return llvm::expectedToOptional(evaluateOp(&op, operands));
}

/// Replaces the op with its value. Halves stay such if all the ops that remain can read them.
static void materialize(Operation &op, Tensor tensor, const DenseSet<Operation *> &folded) {
  bool isWidened = tensor.getElementType() != getElementTypeOrSelf(op.getResult(0));
  auto allowsHalves = [&](OpOperand &use) {
    return folded.contains(use.getOwner()) || canReadHalves(use);
  };
  if (isWidened && tensor.size() >= kManyWeights && llvm::all_of(op.getUses(), allowsHalves)) {
    if (!castsManyHalves(&op) || !isa<func::FuncOp>(op.getParentOp()))
      op.getResult(0).replaceAllUsesWith(createWeights(&op, tensor));
    return;
  }
  if (isWidened) {
    tensor = widenHalves(tensor);
    releaseMappedPages();
  }
  OpBuilder builder(&op);
  op.replaceAllUsesWith(ConstantOp::create(builder, op.getLoc(), tensor.toAttr()));
}

/// Evaluates the ops on constants. An MLIRContext never frees an attribute, so only the last result
/// of each chain of such ops becomes one.
static void foldTensors(func::FuncOp function, bool foldDequantize) {
  SmallVector<Operation *> ops = listOps(function);
  LiveTensors live;
  DenseSet<Operation *> folded;
  auto isKnown = [&](Value value) { return live.getEntries().contains(value); };
  for (Operation &op : llvm::make_pointee_range(ops)) {
    if (!(isa<BroadcastOp>(op) ? padsConstant(op, isKnown) : isFoldable(&op)) ||
        !llvm::all_of(op.getOperands(), isKnown) || (isa<DequantizeOp>(op) && !foldDequantize))
      continue;
    auto operands = llvm::map_to_vector<2>(
        op.getOperands(), [&](Value operand) { return live.getEntries().at(operand).tensor; });
    if (std::optional<Tensor> result = evaluateKeepingHalves(op, operands)) {
      for (Value operand : op.getOperands())
        live.consume(operand);
      live.define(op.getResult(0), *result);
      folded.insert(&op);
      if (result->size() >= kManyWeights)
        releaseMappedPages();
    }
  }
  for (Operation &op : llvm::make_pointee_range(ops))
    if (op.getNumResults() == 1 && !isa<ConstantOp>(op) && isKnown(op.getResult(0)))
      materialize(op, live.getEntries().at(op.getResult(0)).tensor, folded);
}

namespace {

struct FoldConstants final : qc::impl::FoldConstantsPassBase<FoldConstants> {
  using Base::Base;

  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    foldSizes(getOperation());
    (void)runRegionDCE(rewriter, getOperation().getBody());
    foldTensors(getOperation(), dequantize);
    (void)runRegionDCE(rewriter, getOperation().getBody());
  }
};

} // namespace
