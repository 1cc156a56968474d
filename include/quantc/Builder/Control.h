// Branches, loops, and operators whose sizes depend on values.

#ifndef QUANTC_BUILDER_CONTROL_H
#define QUANTC_BUILDER_CONTROL_H

#include "quantc/Builder/Composer.h"

namespace mlir::qc::compose {

using Results = FailureOr<SmallVector<Value>>;

// In Control.cpp. The callbacks build the ops of a region, and return what it yields.

/// Builds a `qc.if`, or only one side if the condition is constant. Where the sides give different
/// sizes, the result has a late size.
Results branch(Composer &c, Value condition, function_ref<Results()> then,
               function_ref<Results()> otherwise);

/// Builds a `qc.loop`: the body yields the next states, and then a row of each further result.
/// `body` is called again if it turns out to change the size of a state.
Results loop(Composer &c, const Dim &limit, bool isConditional, ArrayRef<Value> states,
             function_ref<Results(const Dim &step, SmallVector<Value> states)> body);

/// The symbols of a step of a ragged loop.
struct Piece {
  Dim counter, start, length;
};
/// Builds a `qc.ragged_loop`. Messages call a piece's length `label`. What the body yields is
/// joined along an axis of that length, or else stacked.
Results raggedLoop(Composer &c, Value offsets, const Dim &total, StringRef label,
                   function_ref<Results(const Piece &)> body);

/// `x[position]`
Value takeRow(Composer &c, Value x, const Dim &position);

// In Selection.cpp.

/// The row-major positions of the elements that are not zero.
Value findNonzero(Composer &c, Value x);
/// The same as coordinates: a list for each axis.
SmallVector<Value> findCoordinates(Composer &c, Value x);

struct UniqueRows {
  /// The index of each distinct row's first occurrence, and the number of its occurrences.
  Value firsts, counts;
  /// For each row, the index of its distinct row: NumPy's `inverse`.
  Value places;
};
/// The distinct rows of a matrix, sorted or else in the order of their first appearance.
UniqueRows findUniqueRows(Composer &c, Value matrix, bool isSorted);

/// Greedy non-maximum suppression on `[count, 4]` boxes, which are two opposite corners each.
/// Returns the positions of at most `limit` boxes, best first. `minScore` may be null.
Value suppressOverlaps(Composer &c, Value boxes, Value scores, const Dim &limit, Value maxOverlap,
                       Value minScore);

} // namespace mlir::qc::compose

#endif
