#include "quantc/Interpreter/Rewriting.h"
#include "quantc/Transforms/Passes.h"

namespace mlir::qc {
#define GEN_PASS_DEF_RESTOREINDICESPASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// For `dequantize(quantize(x))`, returns the quantize.
static QuantizeOp matchRoundTrip(Operation *op) {
  auto dequantize = dyn_cast<DequantizeOp>(op);
  return dequantize ? dequantize.getInput().getDefiningOp<QuantizeOp>() : nullptr;
}

/// Returns the operands from which a float is computed, if its op keeps whole numbers exact or is a
/// quantization round trip. Otherwise returns none.
static ValueRange getSources(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op || !getElementTypeOrSelf(value).isF32())
    return {};
  if (QuantizeOp rounding = matchRoundTrip(op))
    return rounding->getOperands().take_front();
  bool isExact = isa<CastOp, AddOp, SubOp, MulOp, NegOp, AbsOp, MinOp, MaxOp, SelectOp,
                     ViewOpInterface, ConcatOp, PadOp, GatherOp>(op);
  return isExact ? op->getOperands() : ValueRange();
}

/// Computes the value's entry in `known`, after those of its sources. It does not recurse, since a
/// long chain would overflow the stack.
template <typename T, typename ComputeFn>
static T memoize(DenseMap<Value, T> &known, Value value, ComputeFn compute) {
  for (SmallVector<Value> pending = {value}; !pending.empty();) {
    Value next = pending.back();
    for (Value source : getSources(next))
      if (!known.contains(source))
        pending.push_back(source);
    if (pending.back() != next)
      continue;
    pending.pop_back();
    if (!known.contains(next))
      known.insert({next, compute(next)});
  }
  return known.at(value);
}

/// Clamps `integers` to the cast's result type. The cast saturated floats, but would wrap integers.
static Value clampToResult(CastOp cast, Value integers) {
  if (cast.getWrapping() || cast.getType().getElementType().isSignlessInteger(64))
    return integers;
  OpBuilder builder(cast);
  auto bound = [&](int64_t value) {
    return createScalar(builder, cast.getLoc(), builder.getI64Type(), static_cast<double>(value));
  };
  Type element = cast.getType().getElementType();
  integers = MaxOp::create(builder, cast.getLoc(), integers,
                           bound(element.isUnsignedInteger() ? 0 : getIntegerRange(element).first));
  if (element.isInteger(64))
    return integers;
  return MinOp::create(builder, cast.getLoc(), integers, bound(getIntegerRange(element).second));
}

namespace {

class IndexRestorer {
public:
  /// Whether a float follows from integers by exact steps, and perhaps by quantization.
  bool comesFromIntegers(Value value) {
    return memoize(checked, value, [&](Value each) { return check(each); });
  }

  /// Whether one of those steps is a quantization. If none is, the floats are intended, and stay.
  bool wasQuantized(Value value) {
    return memoize(quantized, value, [&](Value each) {
      return (!getSources(each).empty() && matchRoundTrip(each.getDefiningOp())) ||
             llvm::any_of(getSources(each), [&](Value source) { return quantized.at(source); });
    });
  }

  /// Rebuilds the value in i64 without its quantize ops, and adds those to `roundings`.
  Value restore(Value value) {
    return memoize(restored, value, [&](Value each) { return rebuild(each); });
  }

  SmallVector<QuantizeOp> roundings;

private:
  bool check(Value value) {
    if (!getElementTypeOrSelf(value).isF32())
      return getElementTypeOrSelf(value).isInteger();
    if (value.getDefiningOp<ConstantOp>())
      return isConstantWhere(value,
                             [](double x) { return std::abs(x) < 0x1p24 && x == std::floor(x); });
    ValueRange sources = getSources(value);
    return !sources.empty() && llvm::all_of(sources, [&](Value v) { return checked.at(v); });
  }

  Value rebuild(Value value) {
    Operation *op = value.getDefiningOp();
    if (!getElementTypeOrSelf(value).isF32())
      return value;
    if (QuantizeOp rounding = matchRoundTrip(op)) {
      roundings.push_back(rounding);
      return restored.at(rounding.getInput());
    }
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value v) { return restored.at(v); });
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

  DenseMap<Value, bool> checked, quantized;
  DenseMap<Value, Value> restored;
};

struct RestoreIndices final : qc::impl::RestoreIndicesPassBase<RestoreIndices> {
  using Base::Base;

  void runOnOperation() override {
    IndexRestorer restorer;
    DenseSet<Operation *> visited;
    for (GatherOp gather : collectOps<GatherOp>(getOperation())) {
      // The conversion back to integers may be followed by more integer steps.
      SmallVector<Value> pending = {gather.getIndices()};
      while (!pending.empty()) {
        Operation *op = pending.pop_back_val().getDefiningOp();
        if (!op || op->getNumRegions() > 0 || !getElementTypeOrSelf(op->getResult(0)).isInteger() ||
            getElementTypeOrSelf(op->getResult(0)).isInteger(1) || !visited.insert(op).second)
          continue;
        auto cast = dyn_cast<CastOp>(op);
        if (!cast || !getElementTypeOrSelf(cast.getInput()).isF32())
          llvm::append_range(pending, op->getOperands());
        else if (restorer.comesFromIntegers(cast.getInput()) &&
                 restorer.wasQuantized(cast.getInput()))
          cast.getInputMutable().assign(clampToResult(cast, restorer.restore(cast.getInput())));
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
