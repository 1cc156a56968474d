// Pointwise ops on vectors.

#ifndef QUANTC_LIB_CODEGEN_EMIT_POINTWISE_H
#define QUANTC_LIB_CODEGEN_EMIT_POINTWISE_H

#include "mlir/Dialect/Math/IR/Math.h"
#include "quantc/Emitter/Emitter.h"
#include "quantc/Target/Target.h"

namespace mlir::qc::codegen {

/// Lets Functions emit its operations.
struct VectorArithmetic {
  using Float = Value;
  Value constant(float value) const { return e.constant(e.getVectorType(e.getF32Type()), value); }
  Value add(Value a, Value b) const { return e.make<arith::AddFOp>(a, b); }
  Value sub(Value a, Value b) const { return e.make<arith::SubFOp>(a, b); }
  Value mul(Value a, Value b) const { return e.make<arith::MulFOp>(a, b); }
  Value div(Value a, Value b) const { return e.make<arith::DivFOp>(a, b); }
  Value fma(Value a, Value b, Value c) const { return e.make<math::FmaOp>(a, b, c); }
  Value abs(Value a) const { return e.make<math::AbsFOp>(a); }
  Value copySign(Value a, Value sign) const { return e.make<math::CopySignOp>(a, sign); }
  Value ifLess(Value a, Value b, Value then, Value otherwise) const {
    return e.select(e.make<arith::CmpFOp>(arith::CmpFPredicate::OLT, a, b), then, otherwise);
  }
  Value nearestExponent(Value x) const;
  Value addToExponent(Value x, Value shifted) const;

  /// These ignore a NaN in `next`.
  Value lower(Value current, Value next) const { return ifLess(next, current, next, current); }
  Value higher(Value current, Value next) const { return ifLess(current, next, next, current); }

  Emitter &e;
};

/// Computes a pointwise op of rank 0 from one vector for each operand. Null if it has no case.
Value emitPointwise(Emitter &e, const Machine &machine, Operation *op, ArrayRef<Value> operands);

/// If the op dequantizes what was just rounded, and the two zero points cancel, returns the op that
/// rounds.
Operation *findRoundTrip(Operation *op);
/// Computes such an op, without leaving floats, from the operands of the op that rounds.
Value emitRoundTrip(Emitter &e, Operation *rounding, ArrayRef<Value> operands, Value scale);

/// These take the tensor's element type, which has the signedness that vectors lack.
Value emitCompare(Emitter &e, Predicate predicate, Type element, Value a, Value b);
Value emitCombine(Emitter &e, Combiner combiner, Type element, Value a, Value b);
Value emitNeutral(Emitter &e, Combiner combiner, Type element);

/// Converts a vector as qc.cast does.
Value emitCast(Emitter &e, Value x, Type from, Type to);

} // namespace mlir::qc::codegen

#endif
