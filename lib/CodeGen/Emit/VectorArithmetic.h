// Float operations on vectors, in the form that the elementary functions are written in.

#ifndef QUANTC_LIB_CODEGEN_EMIT_VECTORARITHMETIC_H
#define QUANTC_LIB_CODEGEN_EMIT_VECTORARITHMETIC_H

#include "mlir/Dialect/Math/IR/Math.h"
#include "quantc/Emitter/Emitter.h"

namespace mlir::qc::codegen {

/// Emits what quantc/Interpreter/Arithmetic.h lists.
struct VectorArithmetic {
  using Float = Value;
  using Pair = std::array<Value, 2>;

  Value constant(double value) const { return e.constant(e.getVectorType(element), value); }
  Value add(Value a, Value b) const { return e.make<arith::AddFOp>(a, b); }
  Value sub(Value a, Value b) const { return e.make<arith::SubFOp>(a, b); }
  Value mul(Value a, Value b) const { return e.make<arith::MulFOp>(a, b); }
  Value div(Value a, Value b) const { return e.make<arith::DivFOp>(a, b); }
  Value fma(Value a, Value b, Value c) const { return e.make<math::FmaOp>(a, b, c); }
  Value abs(Value a) const { return e.make<math::AbsFOp>(a); }
  Value round(Value a) const { return e.make<math::RoundEvenOp>(a); }
  Value copySign(Value a, Value sign) const { return e.make<math::CopySignOp>(a, sign); }
  Value ifLess(Value a, Value b, Value then, Value otherwise) const {
    return e.select(e.make<arith::CmpFOp>(arith::CmpFPredicate::OLT, a, b), then, otherwise);
  }
  Pair ifRarelyLess(Value a, Value b, function_ref<Pair()> compute, Pair otherwise) const;
  Pair fold(ArrayRef<double> constants, Pair state, function_ref<Pair(Pair, Value)> next) const;
  Value nearestExponent(Value x) const;
  Value addToExponent(Value x, Value shifted) const;

  /// These ignore a NaN in `next`, and `current` should be none. Of two zeros they give either.
  Value lower(Value current, Value next) const;
  Value higher(Value current, Value next) const;
  /// NaN gives `lowest`.
  Value clamp(Value x, Value lowest, Value highest) const;

  /// The same bits, as integers.
  Value toBits(Value x) const;

  Emitter &e;
  Type element = e.getF32Type();
};

} // namespace mlir::qc::codegen

#endif
