#include "Casts.h"

#include "Combiners.h"
#include "VectorArithmetic.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using arith::CmpFPredicate;

/// Does what `llvm.fptosi.sat` does, which on x86 would convert one lane at a time.
static Value emitSaturatingCast(Emitter &e, Value x, Type from, Type to) {
  VectorArithmetic m{e, from};
  int valueBits = static_cast<int>(to.getIntOrFloatBitWidth()) - (isUnsigned(to) ? 0 : 1);
  double beyond = std::ldexp(1, valueBits);
  // NaN fails the comparison too, and so gives zero.
  Value inRange = m.ifLess(x, m.constant(beyond),
                           m.higher(m.constant(isUnsigned(to) ? 0 : -beyond), x), m.constant(0));
  Type type = e.getVectorType(to);
  Value whole = isUnsigned(to) ? e.make<arith::FPToUIOp>(type, inRange)
                               : e.make<arith::FPToSIOp>(type, inRange);
  Value isTooHigh = e.make<arith::CmpFOp>(CmpFPredicate::OGE, x, m.constant(beyond));
  return e.select(isTooHigh, emitNeutral(e, Combiner::Min, to), whole);
}

static Value emitWrappingCast(Emitter &e, Value x, Type from, Type to) {
  VectorArithmetic m{e, from};
  IntegerType wide = getWrappingCastType(to);
  double beyond = std::ldexp(1, static_cast<int>(wide.getWidth()) - 1);
  Value inRange = m.ifLess(m.abs(x), m.constant(beyond), x, m.constant(-beyond));
  if (to.isUnsignedInteger(64)) {
    // There is only a signed conversion. Subtracting 2^64 from a value of 2^63 or more gives the
    // negative number that has the same bits.
    Value wrapped = m.lower(m.constant(0), m.sub(x, m.constant(0x1p64)));
    inRange = e.select(e.make<arith::CmpFOp>(CmpFPredicate::OGE, x, m.constant(beyond)), wrapped,
                       inRange);
  }
  return emitCast(e, e.make<arith::FPToSIOp>(e.getVectorType(wide), inRange), wide, to);
}

static Value roundToHalves(Emitter &e, Value x, Type to) {
  VectorType type = e.getVectorType(to);
  Value rounded;
  if (to.isF16()) {
    rounded = e.make<arith::BitcastOp>(type, e.make<arith::TruncFOp>(type.clone(to), x));
  } else {
    // The instructions for this flush subnormals, so it is done in integers.
    Value bits = VectorArithmetic{e}.toBits(x);
    auto constant = [&](int value) { return e.constant(bits.getType(), value); };
    auto upperHalf = [&](Value word) { return e.make<arith::ShRUIOp>(word, constant(16)); };
    Value isOdd = e.make<arith::AndIOp>(upperHalf(bits), constant(1));
    Value sum = e.make<arith::AddIOp>(bits, e.make<arith::AddIOp>(isOdd, constant(0x7fff)));
    rounded = e.make<arith::TruncIOp>(type, upperHalf(sum));
  }
  Value nan = e.constant(type, to.isF16() ? kHalfNanBits : kBFloatNanBits);
  return e.select(e.make<arith::CmpFOp>(CmpFPredicate::UNO, x, x), nan, rounded);
}

Value codegen::emitCast(Emitter &e, Value x, Type from, Type to, bool wrapping) {
  Type type = e.getVectorType(to);
  if (type == x.getType())
    return x;
  if (isHalf(from))
    return e.widenHalves(x, from);
  if (isHalf(to))
    return roundToHalves(e, x, to);
  if (to.isInteger(1))
    return emitCompare(e, Predicate::NotEqual, from, x, e.constant(x.getType(), 0));
  bool narrows = to.getIntOrFloatBitWidth() < from.getIntOrFloatBitWidth();
  if (isReal(from) && isReal(to))
    return narrows ? e.make<arith::TruncFOp>(type, x) : e.make<arith::ExtFOp>(type, x);
  if (isReal(to))
    return isUnsigned(from) ? e.make<arith::UIToFPOp>(type, x) : e.make<arith::SIToFPOp>(type, x);
  if (isReal(from))
    return (wrapping ? emitWrappingCast : emitSaturatingCast)(e, x, from, to);
  if (narrows)
    return e.make<arith::TruncIOp>(type, x);
  return isUnsigned(from) ? e.make<arith::ExtUIOp>(type, x) : e.make<arith::ExtSIOp>(type, x);
}
