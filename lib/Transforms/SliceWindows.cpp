// Leaves out the keys that a sliding window hides from all of a run's tokens. With `old` of those:
//
//     softmax(mask(queries x keys)) x values
//     softmax(mask[old:](queries x keys[old:])) x values[old:]

#include "mlir/Transforms/RegionUtils.h"
#include "quantc/Analysis/SlidingWindows.h"
#include "quantc/Dialect/Generation.h"
#include "quantc/Interpreter/Rewriting.h"
#include "quantc/Transforms/Passes.h"

namespace mlir::qc {
#define GEN_PASS_DEF_SLICEWINDOWSPASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

namespace {

/// Computes tensors without their first keys. The slice goes as far up as it can, so that not even
/// a mask is computed for those. Layers share what they shared before.
class KeySlicer {
public:
  explicit KeySlicer(Dim count) : count(std::move(count)) {}

  /// `findWindow` has shown that a softmax on the way gives the first keys no weight.
  Value sliceWeights(Value weights) { return slice(weights, getRank(weights) - 1, Role::Weights); }
  Value sliceValues(Value values) { return slice(values, getRank(values) - 2, Role::Other); }

private:
  enum class Role : uint8_t { Weights, Other };

  Value slice(Value value, int64_t axis, Role role) {
    auto [entry, isNew] = sliced.try_emplace({value.getAsOpaquePointer(), axis, role});
    if (isNew)
      entry->second = build(value, axis, role);
    return entry->second;
  }

  Value build(Value value, int64_t axis, Role role) {
    ImplicitLocOpBuilder builder(value.getLoc(), value.getContext());
    builder.setInsertionPointAfterValue(value);
    Dim kept = getDims(value)[axis] - count;
    Type type = withSize(value, axis, kept);
    Operation *op = value.getDefiningOp();
    if (isa_and_present<IotaOp>(op)) {
      Value first = SizesOp::create(builder, RankedTensorType::get({}, getElementTypeOrSelf(type)),
                                    DimsAttr::fromDims(builder.getContext(), count));
      return AddOp::create(builder, IotaOp::create(builder, type), first);
    }
    std::optional<SmallVector<Value>> operands = op ? sliceOperands(op, axis, role) : std::nullopt;
    if (!operands)
      return SliceOp::create(builder, value, axis, count, kept);
    // The sliced operands stand just after the whole ones, and so before this.
    Operation *clone = builder.clone(*op);
    clone->setOperands(*operands);
    clone->getResult(0).setType(type);
    return clone->getResult(0);
  }

  /// The operands from which the op computes only the later keys, if it can.
  std::optional<SmallVector<Value>> sliceOperands(Operation *op, int64_t axis, Role role) {
    SmallVector<Value> operands = op->getOperands();
    if (auto view = dyn_cast<SliceOp>(op); role == Role::Weights && view &&
                                           view.getAxis() == axis &&
                                           view.getInput().getDefiningOp<SoftmaxOp>())
      return SmallVector<Value>{slice(view.getInput(), axis, role)};
    if (role == Role::Weights && isa<SoftmaxOp>(op))
      return SmallVector<Value>{sliceScores(operands.front())};

    std::optional<AxisMap> map = findAxisMap(op);
    if (!map || !map->isIndependent(axis) || operands.empty())
      return std::nullopt;
    for (auto [number, operand] : llvm::enumerate(operands)) {
      std::optional<int64_t> own = map->getOperandAxis(number, axis);
      if (!own || getDims(operand)[*own] == 1)
        continue;
      // Only a run knows whether a broadcast from another open size repeats anything.
      if (getDims(operand)[*own] != getDims(op->getResult(0))[axis])
        return std::nullopt;
      operand = slice(operand, *own, isa<BatchMatmulOp>(op) ? Role::Other : role);
    }
    return operands;
  }

  /// Attention sinks stay before the keys.
  Value sliceScores(Value scores) {
    int64_t axis = getRank(scores) - 1;
    auto concat = scores.getDefiningOp<ConcatOp>();
    if (!concat)
      return slice(scores, axis, Role::Other);
    Value keys = slice(concat.getInputs().back(), axis, Role::Other);
    OpBuilder builder(concat);
    return cloneOnto(builder, concat, concat.getInputs().back(), keys,
                     withSize(scores, axis, getDims(scores)[axis] - count));
  }

  Dim count;
  std::map<std::tuple<void *, int64_t, Role>, Value> sliced;
};

struct SliceWindows final : qc::impl::SliceWindowsPassBase<SliceWindows> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (!isGenerator(function))
      return;
    if (failed(verifyGenerator(function)))
      return signalPassFailure();
    restoreSlicedKeys(function);
    PositionFormulas formulas(function);
    std::map<int64_t, SmallVector<BatchMatmulOp>> byWindow;
    for (BatchMatmulOp op : collectOps<BatchMatmulOp>(function))
      if (std::optional<int64_t> window = findWindow(op, formulas))
        byWindow[*window].push_back(op);
    if (byWindow.empty())
      return;

    for (const auto &[window, products] : byWindow) {
      KeySlicer slicer(countSlicedKeys(function, window));
      for (BatchMatmulOp op : products) {
        op->setOperand(0, slicer.sliceWeights(op.getLhs()));
        op->setOperand(1, slicer.sliceValues(op.getRhs()));
      }
    }
    IRRewriter rewriter(&getContext());
    function->setAttr(kWindowsAttr, rewriter.getDenseI64ArrayAttr(
                                        llvm::to_vector(llvm::make_first_range(byWindow))));
    (void)runRegionDCE(rewriter, function.getBody());
  }
};

} // namespace
