#include "quantc/Transforms/Passes.h"
#include "quantc/Transforms/Rewriting.h"

namespace mlir::qc {
#define GEN_PASS_DEF_RESTOREINDICESPASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

namespace {

class IndexRestorer {
public:
  /// Whether a float follows from integers by exact steps, and perhaps by quantization.
  bool comesFromIntegers(Value value) {
    if (auto found = checked.find(value); found != checked.end())
      return found->second;
    bool result = check(value);
    return checked[value] = result;
  }

  /// The value in i64, without its quantization, which is noted in `roundings`.
  Value restore(Value value) {
    if (!restored.contains(value)) {
      Value integers = rebuild(value);
      restored[value] = integers;
    }
    return restored[value];
  }

  SmallVector<QuantizeOp> roundings;

private:
  static QuantizeOp matchRoundTrip(Operation *op) {
    auto dequantize = dyn_cast<DequantizeOp>(op);
    return dequantize ? dequantize.getInput().getDefiningOp<QuantizeOp>() : nullptr;
  }

  bool check(Value value) {
    Operation *op = value.getDefiningOp();
    if (!op || !getElementTypeOrSelf(value).isF32())
      return !getElementTypeOrSelf(value).isF32();
    if (QuantizeOp rounding = matchRoundTrip(op))
      return comesFromIntegers(rounding.getInput());
    if (isa<ConstantOp>(op))
      return isConstantWhere(value,
                             [](double x) { return std::abs(x) < 0x1p24 && x == std::floor(x); });
    return isa<CastOp, AddOp, SubOp, MulOp, NegOp, AbsOp, MinOp, MaxOp, SelectOp, ReshapeOp,
               TransposeOp, BroadcastOp, SliceOp, ConcatOp, PadOp, GatherOp>(op) &&
           llvm::all_of(op->getOperands(), [&](Value v) { return comesFromIntegers(v); });
  }

  Value rebuild(Value value) {
    Operation *op = value.getDefiningOp();
    if (!getElementTypeOrSelf(value).isF32())
      return value;
    if (QuantizeOp rounding = matchRoundTrip(op)) {
      roundings.push_back(rounding);
      return restore(rounding.getInput());
    }
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value v) { return restore(v); });
    OpBuilder builder(op->getContext());
    builder.setInsertionPointAfter(op);
    if (isa<ConstantOp, CastOp>(op))
      return CastOp::create(builder, op->getLoc(), operands.empty() ? value : operands[0],
                            builder.getI64Type());
    Operation *clone = builder.clone(*op);
    clone->setOperands(operands);
    clone->getResult(0).setType(getTensorType(getDims(value), builder.getI64Type()));
    return clone->getResult(0);
  }

  DenseMap<Value, bool> checked;
  DenseMap<Value, Value> restored;
};

struct RestoreIndices final : qc::impl::RestoreIndicesPassBase<RestoreIndices> {
  using Base::Base;

  void runOnOperation() override {
    IndexRestorer restorer;
    DenseSet<Operation *> visited;
    for (GatherOp gather : llvm::to_vector(getOperation().getOps<GatherOp>())) {
      // The conversion back to integers may be followed by more integer steps.
      SmallVector<Value> pending = {gather.getIndices()};
      while (!pending.empty()) {
        Operation *op = pending.pop_back_val().getDefiningOp();
        if (!op || !getElementTypeOrSelf(op->getResult(0)).isInteger() ||
            getElementTypeOrSelf(op->getResult(0)).isInteger(1) || !visited.insert(op).second)
          continue;
        auto cast = dyn_cast<CastOp>(op);
        if (!cast || !getElementTypeOrSelf(cast.getInput()).isF32())
          llvm::append_range(pending, op->getOperands());
        else if (restorer.comesFromIntegers(cast.getInput()))
          cast.getInputMutable().assign(restorer.restore(cast.getInput()));
      }
      if (!restorer.roundings.empty() && !unquantize) {
        emitError(restorer.roundings.front().getLoc())
            << "quantizing destroys the integers that " << getNodeName(gather)
            << " looks up; keep ids out of the QuantStub, or pass --unquantize-indices";
        return signalPassFailure();
      }
    }
  }
};

} // namespace
