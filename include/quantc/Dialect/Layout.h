// Where the elements of a tensor lie in memory.

#ifndef QUANTC_DIALECT_LAYOUT_H
#define QUANTC_DIALECT_LAYOUT_H

#include "quantc/Dialect/Dim.h"

namespace mlir::qc {

/// The element at `index` is number `offset + dot(index, strides)` of its buffer.
struct Layout {
  /// Row-major, from the start of the buffer.
  static Layout contiguous(ArrayRef<Dim> dims);

  /// The layout of the part that starts at `index`.
  Layout moveTo(ArrayRef<Dim> index) const;
  /// The layout of a tensor of shape `dims`, broadcast to `rank` axes. Its own axes become those
  /// from `firstAxis` on.
  Layout spread(ArrayRef<Dim> dims, int64_t rank, int64_t firstAxis) const;

  /// The layout of a tensor of shape `from` after a reshape to `to`, if strides can express it.
  std::optional<Layout> reshape(ArrayRef<Dim> from, ArrayRef<Dim> to) const;

  Dim offset;
  Dims strides;
};

/// Drops the axes of size 1, and merges adjacent axes that are contiguous in every layout. The last
/// `keep` axes stay as they are.
void collapseAxes(Dims &shape, MutableArrayRef<Layout> layouts, size_t keep = 0);
/// Adds an axis of size 1.
void insertAxis(Dims &shape, MutableArrayRef<Layout> layouts, size_t position);

} // namespace mlir::qc

#endif
