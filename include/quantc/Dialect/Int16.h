// The limits to which a product with `int16` rounds its operands. They keep each sum within 32
// bits, which docs/numerics.md proves.

#ifndef QUANTC_DIALECT_INT16_H
#define QUANTC_DIALECT_INT16_H

#include "quantc/Dialect/Ops.h"

namespace mlir::qc {

/// The limits of `qc.round_rows`, where zero is none.
struct RowLimits {
  /// A row of probabilities may hold much of its weight in elements that each round to zero. So
  /// with a limit on the sum of magnitudes, each element's rounding error is added to a later
  /// element.
  bool carriesErrors() const { return l1 != 0; }

  int64_t l1 = 0, l2 = 0, peak = 0;
};

/// How many elements later that is. A shorter distance would make each vector wait for the last.
inline constexpr int64_t kErrorDistance = 64;

/// The limits leave room for the rounding errors of this many terms.
inline constexpr int64_t kMaxInt16Depth = int64_t{1} << 18;

/// For the rows of the left operand. With one norm a run needs only one pass to measure a row, so
/// that norm also keeps each element within 16 bits.
constexpr RowLimits getLhsLimits(Int16Scales scales) {
  return scales == Int16Scales::PerColumn ? RowLimits{0, 32000, 0}
                                          : RowLimits{int64_t{1} << 19, 0, INT16_MAX - 1};
}

/// For the columns of the right operand, or for the elements that it has for one term.
constexpr RowLimits getRhsLimits(Int16Scales scales) {
  return scales == Int16Scales::PerColumn ? RowLimits{0, 65000, INT16_MAX} : RowLimits{0, 0, 2040};
}

} // namespace mlir::qc

#endif
