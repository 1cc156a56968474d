// Bounds on the elements of a tensor, with which the analysis follows a mask through a model.

#ifndef QUANTC_LIB_ANALYSIS_PADDING_INTERVAL_H
#define QUANTC_LIB_ANALYSIS_PADDING_INTERVAL_H

#include "quantc/Dialect/Ops.h"

namespace mlir::qc::padding {

/// The exponential of a number that is at most this is zero, in float32.
inline constexpr double kUnderflow = -104;

/// How far a mask must move an element below a bound that is only assumed, to count as hiding it.
inline constexpr double kAssumedGap = 750;

struct Interval {
  static Interval of(double number) { return {number, number}; }
  /// Any finite value of the type.
  static Interval ofType(Type element);
  /// A result that no rule bounds, such as that of a product. An activation is assumed to be far
  /// smaller than what a mask adds to it, since otherwise no mask of -10,000 would hide anything.
  static Interval ofActivation(Type element);
  /// An activation if the type is a float. An integer may be an index, so nothing is assumed of it.
  static Interval ofUnknown(Type element) {
    return isa<FloatType>(element) ? ofActivation(element) : ofType(element);
  }
  static Interval ofConstant(ConstantOp constant);

  bool isConstant() const { return low == high && !isAssumed; }
  bool is(double number) const { return isConstant() && low == number; }
  /// The smallest range that holds both.
  Interval unite(const Interval &other) const;

  double low = 0, high = 0;
  /// Whether the bounds rest on the assumption of `ofActivation`. Such bounds serve only to show
  /// that a mask outweighs the element.
  bool isAssumed = false;
  /// A scalar that each element equals, such as the zero point of a dynamic quantization.
  Value equals = {};
};

/// Whether the comparison holds for all values of the ranges, or for none.
Interval compare(Predicate predicate, const Interval &lhs, const Interval &rhs);
/// Bounds a pointwise op's result, given those of its operands.
Interval boundPointwise(Operation *op, ArrayRef<Interval> operands);

} // namespace mlir::qc::padding

#endif
