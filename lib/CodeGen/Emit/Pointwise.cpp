#include "Pointwise.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "quantc/CodeGen/Dialect/Ops.h"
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

/// Divides by a scale that only the run knows, and clamps. Given the rounded reciprocal, one step
/// of correction makes the product the rounded quotient (Brisebarre, Muller and Raina, 2004). That
/// needs all terms to be normal floats, so the clamp comes first, and an extreme scale is divided
/// by.
static Value divideAndClamp(Emitter &e, Value x, Value scale, Value lowest, Value highest) {
  VectorArithmetic m{e};
  auto compare = [&](arith::CmpFPredicate predicate, double limit) {
    return e.make<arith::CmpFOp>(predicate, scale, e.constant(scale.getType(), limit));
  };
  Value isUsual = e.make<arith::AndIOp>(compare(arith::CmpFPredicate::OGT, 0x1p-60),
                                        compare(arith::CmpFPredicate::OLT, 0x1p60));
  Value divisor = e.splat(scale), factor = e.splat(m.div(e.constant(scale.getType(), 1), scale));
  Value least = m.mul(lowest, divisor), most = m.mul(highest, divisor);
  auto op = scf::IfOp::create(e, x.getType(),
                              e.make<LLVM::ExpectOp>(isUsual, e.constant(e.getI1Type(), 1)),
                              /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(e);
  e.setInsertionPointToEnd(op.thenBlock());
  Value clamped = m.clamp(x, least, most), estimate = m.mul(clamped, factor);
  Value remainder = m.fma(e.make<arith::NegFOp>(estimate), divisor, clamped);
  scf::YieldOp::create(e, m.fma(remainder, factor, estimate));
  e.setInsertionPointToEnd(op.elseBlock());
  scf::YieldOp::create(e, m.clamp(m.div(x, divisor), lowest, highest));
  return op.getResult(0);
}

/// The scale of a quantize that divides, if all lanes have the same one.
static Value findDivisor(Operation *op, ArrayRef<Value> x) {
  auto scale = x[1].getDefiningOp<vector::BroadcastOp>();
  auto quantize = dyn_cast<QuantizeOp>(op);
  return quantize && !quantize.getReciprocal() && scale ? scale.getSource() : Value();
}

/// The scaled value of a quantize or requantize, clamped to what fits with the zero point. On a
/// Neoverse or a Xeon, a division takes as long as 14 other instructions or more.
static Value emitClamping(Emitter &e, Operation *op, ArrayRef<Value> x) {
  VectorArithmetic m{e};
  Type element = getElementTypeOrSelf(op->getResult(0));
  auto [lowest, highest] = getIntegerRange(element);
  Value zero = emitCast(e, x[2], element, e.getF32Type());
  Value least = m.sub(m.constant(static_cast<float>(lowest)), zero);
  Value most = m.sub(m.constant(static_cast<float>(highest)), zero);
  Value divisor = findDivisor(op, x);
  return divisor ? divideAndClamp(e, x[0], divisor, least, most)
                 : m.clamp(emitScaling(e, op, x), least, most);
}

/// The distance of a quantize's or requantize's result from the zero point, plus kRoundingShift.
/// Clamping first keeps the value small enough to be rounded by that one addition.
static Value emitRounding(Emitter &e, Operation *op, ArrayRef<Value> x) {
  VectorArithmetic m{e};
  return m.add(emitClamping(e, op, x), m.constant(kRoundingShift));
}

/// Rounds floats that fit 16 bits to bytes. LLVM selects one instruction to clamp and narrow.
static Value roundThroughWords(Emitter &e, Value floats, Value zeroPoint, Type element) {
  VectorArithmetic m{e};
  Type word = e.getI16Type();
  Value zero = emitCast(e, zeroPoint, element, word), shift = m.constant(kRoundingShift);
  // An even zero point can be added before rounding, since it moves no tie to the other side.
  if (APInt known; matchPattern(zeroPoint, m_ConstantInt(&known)) && !known[0]) {
    shift = m.add(shift, emitCast(e, zeroPoint, element, e.getF32Type()));
    zero = e.constant(zero.getType(), 0);
  }
  Value words = emitCast(e, m.toBits(m.add(floats, shift)), e.getI32Type(), word);
  auto [lowest, highest] = getIntegerRange(element);
  words = e.make<arith::MaxSIOp>(e.make<arith::AddIOp>(words, zero),
                                 e.constant(words.getType(), static_cast<double>(lowest)));
  words = e.make<arith::MinSIOp>(words, e.constant(words.getType(), static_cast<double>(highest)));
  return emitCast(e, words, word, element);
}

/// `op` is a quantize or a requantize.
static Value emitQuantize(Emitter &e, const Machine &machine, Operation *op, ArrayRef<Value> x) {
  Type to = getElementTypeOrSelf(op->getResult(0));
  if (to.isF32())
    return emitScaling(e, op, x);
  if (op->hasAttr(plan::kFitsWordsAttr))
    return roundThroughWords(e, emitScaling(e, op, x), x[2], to);
  auto zeroPoint = x[2].getDefiningOp<vector::BroadcastOp>();
  if (to.isInteger(8) && zeroPoint && canRoundToBytes(e, machine))
    return roundToBytes(e, machine,
                        findDivisor(op, x) ? emitClamping(e, op, x) : emitScaling(e, op, x),
                        zeroPoint.getSource(), to);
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
        // AArch64 widens bytes in two steps, of which the first can subtract.
        bool hasSteps = from.isInteger(8) && machine.architecture == Architecture::AArch64;
        Type wide = hasSteps ? e.getI16Type() : i32;
        Value centered =
            e.make<arith::SubIOp>(emitCast(e, x[0], from, wide), emitCast(e, x[2], from, wide));
        return m.mul(emitCast(e, centered, wide, to), x[1]);
      })
      .Default(Value());
}
