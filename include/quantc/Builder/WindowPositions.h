// Operators that work with the positions which sliding windows cover. Tensors are
// `[batch, channels, positions...]`, and a position counts within one channel in row-major order.

#ifndef QUANTC_BUILDER_WINDOWPOSITIONS_H
#define QUANTC_BUILDER_WINDOWPOSITIONS_H

#include "quantc/Builder/Compositions.h"

namespace mlir::qc::compose {

/// The position of the first largest element of each window, or of its first NaN.
Value maxPoolPositions(Composer &c, Value x, const WindowGeometry &sliding);
/// The sum of each window, in which the padding is zero.
Value sumPool(Composer &c, Value x, const WindowGeometry &sliding);
/// Adds each window of `[batch, channels * taps, windows]` to its place in images of these sizes.
Value foldWindows(Composer &c, Value columns, ArrayRef<Dim> sizes, const WindowGeometry &sliding);

} // namespace mlir::qc::compose

#endif
