// What all microkernels share: their function, its parameters, and the addresses of operands.

#ifndef QUANTC_LIB_TARGET_MICROKERNELS_MICROKERNEL_H
#define QUANTC_LIB_TARGET_MICROKERNELS_MICROKERNEL_H

#include "quantc/Target/Multiplier.h"

namespace mlir::qc {

/// Calls a function that all kernels of a target share. Its arguments are those of `parameters`
/// that are not null. The first call with a `key` creates the function, and has `emitBody` fill it;
/// by then each of `parameters` has been replaced with the function's own.
void callShared(Emitter &caller, StringRef kind, std::string key, ArrayRef<Value *> parameters,
                function_ref<void(Emitter &)> emitBody);

/// The most columns of a tile that exist.
int64_t countUsedColumns(const Panels &panels);

/// Helps to emit a function that multiplies some rows by the panels of a strip. The microkernel is
/// a function of its own so that no epilogue competes for its registers.
class Microkernel {
public:
  using Values = Emitter::Values;

  /// Emits into the function that `e` is building.
  Microkernel(Emitter &e, const Panels &panels, int64_t rows, TileOperands operands);

  /// Calls the microkernel for `rows` rows. If it does not exist yet, `emitBody` fills it. Calls
  /// with equal arguments share one function, so different bodies need a different `variant`.
  static void call(Emitter &caller, const Panels &panels, int64_t rows, TileOperands operands,
                   function_ref<void(Microkernel &)> emitBody, const Twine &variant = {});

  /// Loops over the segments. `body` gets the number of the segment's first K iteration, counted
  /// from the start of the row.
  Values forEachSegment(ValueRange initial, function_ref<Values(const Index &, ValueRange)> body);
  /// Loops over all of K. `body` gets the iteration's number in its segment, and in the whole row.
  Values forEachIteration(ValueRange initial,
                          function_ref<Values(const Index &, const Index &, ValueRange)> body);

  /// The address at which an iteration of the current segment reads a row.
  Value getLhs(int64_t row, const Index &iterationInSegment);
  /// The address of one tuple of a column. Tuples are counted over all segments.
  Value getRhs(int64_t column, const Index &tuple);
  /// Loads `count` elements from there, and widens them if they are narrow.
  Value loadRhs(int64_t column, const Index &tuple, int64_t count);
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
  Value segmentStart;
};

} // namespace mlir::qc

#endif
