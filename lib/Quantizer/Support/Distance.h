// The measure of error that the quantizer uses everywhere.

#ifndef QUANTC_LIB_QUANTIZER_SUPPORT_DISTANCE_H
#define QUANTC_LIB_QUANTIZER_SUPPORT_DISTANCE_H

#include "quantc/Interpreter/Tensor.h"
#include <cmath>

namespace mlir::qc::quantizer {

/// The L2 distance over all that was added, relative to what was expected.
class Distance {
public:
  /// Skips elements that hold a mask's fill value. If the sizes differ, as with two lists of
  /// detections, elements cannot be paired, and the distance is the share that the shorter lacks.
  void add(const Tensor &actual, const Tensor &expected);
  void add(double actual, double expected) {
    difference += (actual - expected) * (actual - expected);
    magnitude += expected * expected;
    sum += expected;
    count += 1;
    changed += actual != expected;
  }
  void add(const Distance &other);
  double getCount() const { return count; }
  double getChangedShare() const { return changed / std::max(count, 1.0); }
  bool isEmpty() const { return count == 0; }
  /// Infinite if anything was NaN.
  double get() const;
  /// The distance relative to the expected values' spread around their mean. An offset that all
  /// logits share means nothing, and would make their error look small.
  double getCentered() const;
  /// The distance of a subset of `all`. A few values may be near zero by chance, which would make
  /// any error look large, so their magnitude counts as at least the average in `all`.
  double getWithFloorFrom(const Distance &all) const;
  /// The root mean square of the distances of a batch's rows, each capped at 1. Rows with small
  /// values count as much as those with large ones.
  double getByRow() const { return std::sqrt(rowSquares / std::max(rows, 1.0)); }
  /// The absolute L2 distance.
  double getDifference() const { return std::sqrt(difference); }

private:
  double difference = 0, magnitude = 0, sum = 0, count = 0, changed = 0;
  double rows = 0, rowSquares = 0;
};

} // namespace mlir::qc::quantizer

#endif
