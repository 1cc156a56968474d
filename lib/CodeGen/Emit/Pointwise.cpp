#include "Pointwise.h"

#include "quantc/Interpreter/DoubleFunctions.h"
#include "quantc/Target/ByteRounding.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using arith::CmpIPredicate;

/// Avoids the two divisions that trap: by zero, and of the lowest value by -1.
static Value emitIntegerDivision(Emitter &e, Type element, Value a, Value b) {
  auto equals = [&](double value) {
    return e.make<arith::CmpIOp>(CmpIPredicate::eq, b, e.constant(b.getType(), value));
  };
  Value special = equals(0);
  if (!isUnsigned(element))
    special = e.make<arith::OrIOp>(special, equals(-1));
  Value divisor = e.select(special, e.constant(b.getType(), 1), b);
  Value quotient =
      isUnsigned(element) ? e.make<arith::DivUIOp>(a, divisor) : e.make<arith::DivSIOp>(a, divisor);
  return e.select(special, e.make<arith::MulIOp>(a, b), quotient);
}

/// Returns the scaled value that a quantize or requantize goes on to round.
static Value emitScaling(Emitter &e, Operation *op, ArrayRef<Value> x) {
  VectorArithmetic m{e};
  auto quantize = dyn_cast<QuantizeOp>(op);
  if (!quantize)
    return m.mul(emitCast(e, x[0], getElementTypeOrSelf(op->getOperand(0)), e.getF32Type()), x[1]);
  return quantize.getReciprocal() ? m.mul(x[0], m.div(m.constant(1), x[1])) : m.div(x[0], x[1]);
}

/// The distance of a quantize's or requantize's result from the zero point, plus kRoundingShift.
/// Clamping first keeps the value small enough to be rounded by that one addition.
static Value emitRounding(Emitter &e, Operation *op, ArrayRef<Value> x) {
  VectorArithmetic m{e};
  Type element = getElementTypeOrSelf(op->getResult(0));
  auto [lowest, highest] = getIntegerRange(element);
  Value zero = emitCast(e, x[2], element, e.getF32Type()), scaled = emitScaling(e, op, x);
  Value clamped = m.higher(m.sub(m.constant(static_cast<float>(lowest)), zero), scaled);
  clamped = m.lower(m.sub(m.constant(static_cast<float>(highest)), zero), clamped);
  return m.add(clamped, m.constant(kRoundingShift));
}

/// `op` is a quantize or a requantize.
static Value emitQuantize(Emitter &e, const Machine &machine, Operation *op, ArrayRef<Value> x) {
  Type to = getElementTypeOrSelf(op->getResult(0));
  if (to.isF32())
    return emitScaling(e, op, x);
  auto zeroPoint = x[2].getDefiningOp<vector::BroadcastOp>();
  if (to.isInteger(8) && zeroPoint && canRoundToBytes(e, machine))
    return roundToBytes(e, machine, emitScaling(e, op, x), zeroPoint.getSource(), to);
  Value rounded = VectorArithmetic{e}.toBits(emitRounding(e, op, x));
  // The sum is in range, so it can be taken after narrowing, in fewer registers.
  return e.make<arith::AddIOp>(emitCast(e, rounded, e.getI32Type(), to), x[2]);
}

Operation *codegen::findRoundTrip(Operation *op) {
  auto dequantize = dyn_cast<DequantizeOp>(op);
  Operation *source = dequantize ? dequantize.getInput().getDefiningOp() : nullptr;
  bool cancels = isa_and_present<QuantizeOp, RequantizeOp>(source) &&
                 dequantize.getZeroPoint() == source->getOperand(2);
  return cancels ? source : nullptr;
}

Value codegen::emitRoundTrip(Emitter &e, Operation *rounding, ArrayRef<Value> operands,
                             Value scale) {
  VectorArithmetic m{e};
  return m.mul(m.sub(emitRounding(e, rounding, operands), m.constant(kRoundingShift)), scale);
}

Value codegen::emitPointwise(Emitter &e, const Machine &machine, Operation *op, ArrayRef<Value> x) {
  Type to = getElementTypeOrSelf(op->getResult(0)), i32 = e.getI32Type();
  if (auto sizes = dyn_cast<SizesOp>(op))
    return emitCast(e, e.splat(e.size(sizes.getValues().toDims().front())), e.getI64Type(), to);
  if (op->getNumOperands() == 0)
    return {};

  Type from = getElementTypeOrSelf(op->getOperand(0));
  VectorArithmetic m{e, to};
  // Calls `apply` with the elementary functions of the result's type.
  auto call = [&](auto apply) {
    return to.isF64() ? apply(DoubleFunctions(m)) : apply(Functions(m));
  };
  auto combine = [&](Combiner combiner) { return emitCombine(e, combiner, to, x[0], x[1]); };
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](NegOp) {
        return isReal(to) ? e.make<arith::NegFOp>(x[0])
                          : e.make<arith::SubIOp>(e.constant(x[0].getType(), 0), x[0]);
      })
      .Case([&](AbsOp) {
        if (isReal(to))
          return m.abs(x[0]);
        return isUnsigned(to) ? x[0] : e.make<math::AbsIOp>(x[0]);
      })
      .Case([&](SqrtOp) { return e.make<math::SqrtOp>(x[0]); })
      .Case([&](RoundOp) { return m.round(x[0]); })
      .Case([&](ExpOp) { return call([&](auto functions) { return functions.exp(x[0]); }); })
      .Case([&](ErfOp) { return call([&](auto functions) { return functions.erf(x[0]); }); })
      .Case([&](TanhOp) { return call([&](auto functions) { return functions.tanh(x[0]); }); })
      .Case([&](GeluOp) { return call([&](auto functions) { return functions.gelu(x[0]); }); })
      .Case([&](FloorOp) { return e.make<math::FloorOp>(x[0]); })
      .Case([&](LogOp) { return call([&](auto functions) { return functions.log(x[0]); }); })
      .Case([&](SinOp) { return call([&](auto functions) { return functions.sin(x[0]); }); })
      .Case([&](CosOp) { return call([&](auto functions) { return functions.cos(x[0]); }); })
      .Case([&](AddOp) { return combine(Combiner::Add); })
      .Case(
          [&](SubOp) { return isReal(to) ? m.sub(x[0], x[1]) : e.make<arith::SubIOp>(x[0], x[1]); })
      .Case([&](MulOp) { return combine(Combiner::Mul); })
      .Case([&](MulAddOp) {
        return isReal(to) ? m.fma(x[0], x[1], x[2])
                          : e.make<arith::AddIOp>(combine(Combiner::Mul), x[2]);
      })
      .Case([&](DivOp) {
        return isReal(to) ? m.div(x[0], x[1]) : emitIntegerDivision(e, to, x[0], x[1]);
      })
      .Case([&](PowOp) { return DoubleFunctions(m).pow(x[0], x[1]); })
      .Case([&](MinOp) { return combine(Combiner::Min); })
      .Case([&](MaxOp) { return combine(Combiner::Max); })
      .Case([&](AndOp) { return e.make<arith::AndIOp>(x[0], x[1]); })
      .Case([&](OrOp) { return e.make<arith::OrIOp>(x[0], x[1]); })
      .Case([&](XorOp) { return e.make<arith::XOrIOp>(x[0], x[1]); })
      .Case([&](CompareOp compare) {
        return emitCompare(e, compare.getPredicate(), from, x[0], x[1]);
      })
      .Case([&](SelectOp) { return e.select(x[0], x[1], x[2]); })
      .Case([&](CastOp cast) { return emitCast(e, x[0], from, to, cast.getWrapping()); })
      .Case<QuantizeOp, RequantizeOp>([&](auto) { return emitQuantize(e, machine, op, x); })
      .Case([&](DequantizeOp) {
        Value wide = emitCast(e, x[0], from, i32);
        Value centered = e.make<arith::SubIOp>(wide, emitCast(e, x[2], from, i32));
        return m.mul(emitCast(e, centered, i32, to), x[1]);
      })
      .Default(Value());
}
