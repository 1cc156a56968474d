// What all microkernels share: their function, its parameters, and the addresses of operands.

#ifndef QUANTC_LIB_TARGET_MICROKERNELS_MICROKERNEL_H
#define QUANTC_LIB_TARGET_MICROKERNELS_MICROKERNEL_H

#include "quantc/Target/Multiplier.h"

namespace mlir::qc {

/// Emits the body of a function that multiplies some rows by the panels of a strip. It is a
/// function of its own so that no epilogue competes for its registers.
class Microkernel {
public:
  using Values = Emitter::Values;

  /// Calls the function for `rows` rows. The first time, `emitBody` fills it. `variety` tells apart
  /// bodies that differ in more than the other arguments do.
  static void call(Emitter &caller, const Panels &panels, int64_t rows, TileOperands operands,
                   function_ref<void(Microkernel &)> emitBody, const Twine &variety = {});

  /// The body takes the number of its segment's first iteration, counted over all segments.
  Values forEachSegment(ValueRange initial, function_ref<Values(const Index &, ValueRange)> body);
  /// The body takes the number of the iteration in its segment, and then over all segments.
  Values forEachIteration(ValueRange initial,
                          function_ref<Values(const Index &, const Index &, ValueRange)> body);

  /// Where an iteration of the current segment reads a row.
  Value getLhs(int64_t row, const Index &iterationInSegment);
  /// Where a column has a tuple, whose number counts over all segments.
  Value getRhs(int64_t column, const Index &tuple);
  Value getSums(int64_t row, int64_t column);
  void prefetch(const Index &iteration);

  Emitter &e;
  const Panels &panels;
  const Geometry &geometry;
  const int64_t rows;
  /// The types in registers: of an element of either operand, and of a sum.
  const Type element, sumElement;
  const TileOperands operands;

private:
  Microkernel(Emitter &e, const Panels &panels, int64_t rows, TileOperands operands);

  Value segmentStart;
};

} // namespace mlir::qc

#endif
