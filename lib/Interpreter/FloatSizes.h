// Float arithmetic on sizes, as in `ceil(height / 7) * 7`. It is followed only where the formula
// provably gives what the floats do, roundings included. Otherwise each function returns nothing.

#ifndef QUANTC_LIB_INTERPRETER_FLOATSIZES_H
#define QUANTC_LIB_INTERPRETER_FLOATSIZES_H

#include "quantc/Interpreter/SizeEvaluator.h"

namespace mlir::qc::float_sizes {

/// The fraction of a constant. If no float is equal to it, the result holds whether the source
/// computes in floats or in doubles.
std::optional<Fraction> fromNumber(double number);
Fraction fromInteger(const Dim &integer);

bool isWhole(const Fraction &x);
Fraction negate(Fraction x);
std::optional<Fraction> roundDown(const Fraction &x);
/// Applies a pointwise op whose operands and result are floats.
std::optional<Fraction> apply(Operation *op, ArrayRef<Fraction> x, const SizeEvaluator &sizes);

} // namespace mlir::qc::float_sizes

#endif
