// Computes the rest of a nest from a tile of its anchor's results, which lie in memory.

#ifndef QUANTC_LIB_CODEGEN_EMIT_EPILOGUE_H
#define QUANTC_LIB_CODEGEN_EMIT_EPILOGUE_H

#include "NestEmitter.h"

namespace mlir::qc::codegen {

/// One vector of the epilogue may join the same columns of several rows. That fills the registers
/// that narrow to bytes together, and gives the processor more independent instructions.
class Epilogue {
public:
  /// The tile has `height` rows from `corner` on. `sums` holds `value` for its points, in rows of
  /// `width`, a multiple of kLanes.
  Epilogue(NestEmitter &e, ArrayRef<Index> corner, const Index &height, Value value, Value sums,
           int64_t width)
      : e(e), corner(corner), height(height), value(value), sums(sums), width(width) {}

  /// Emits it for all rows, and for `width` columns or the rest of the last axis.
  void finishAll();
  /// Emits it for `count` rows from `row` on, and for the emitter's lanes from `column` on. Both
  /// count from the corner.
  void finishRows(const Index &row, int64_t count, const Index &column) {
    finishRows(row, count, column, /*mask=*/nullptr, NestEmitter::Known());
  }

private:
  void finishRows(const Index &row, int64_t count, const Index &column, Value mask,
                  NestEmitter::Known known);
  Points getPoints(const Index &row, const Index &column, Value mask) const;
  void readOperands(ArrayRef<Points> rows, bool varyByRow, NestEmitter::Known &known);
  void prefetchNextTile(const Points &points);

  NestEmitter &e;
  SmallVector<Index> corner;
  Index height;
  Value value, sums;
  int64_t width;
};

} // namespace mlir::qc::codegen

#endif
