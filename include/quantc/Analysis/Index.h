// The symbolic index of a tensor's element, and how a reshape changes it. Both proofs use this to
// follow an axis that reshapes merge with others, as the heads in `[batch * 12, length, 64]`.

#ifndef QUANTC_ANALYSIS_INDEX_H
#define QUANTC_ANALYSIS_INDEX_H

#include "quantc/Dialect/Dim.h"

namespace mlir::qc {

/// The proofs drop a formula of an index with more factors than this. Repeated squaring would
/// otherwise double its length in each op.
inline constexpr int64_t kMaxIndexFactors = 64;

/// One of the axes that are merged in an axis, and the element's index along it.
struct Digit {
  bool operator==(const Digit &other) const { return value == other.value && size == other.size; }

  Dim value, size;
};
/// A position along one axis, as a number in mixed radix. The last digit changes fastest.
using Position = SmallVector<Digit, 1>;
/// A position for each axis.
using Index = SmallVector<Position, 4>;

/// Translates a digit's size into the symbols that its value uses, where the two differ.
using SizeResolver = function_ref<Dim(const Dim &)>;

/// The position as one integer.
Dim flatten(ArrayRef<Digit> position, SizeResolver resolve = {});

/// The index of the same element after a reshape to `sizes`. A digit stays whole if it lies within
/// one of the new axes, and is otherwise split or merged with its neighbour. Returns nothing if the
/// sizes do not divide each other.
///
/// For example, `[(b: batch, h: 12), (i: length)]` reshaped to `[batch, 12 * length]` is
/// `[(b: batch), (h: 12, i: length)]`.
std::optional<Index> reshapeIndex(const Index &index, ArrayRef<Dim> sizes,
                                  SizeResolver resolve = {});

} // namespace mlir::qc

#endif
