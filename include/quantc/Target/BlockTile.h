// The microkernel of `qc.block_dense`. It unpacks the weights in registers, so they stay packed in
// memory, and are the same for all targets.

#ifndef QUANTC_TARGET_BLOCKTILE_H
#define QUANTC_TARGET_BLOCKTILE_H

#include "quantc/Emitter/Emitter.h"
#include "quantc/Target/Panels.h"

namespace mlir::qc {

/// How a target multiplies unsigned codes by signed bytes, four of each for a column.
struct CodeDot {
  /// Partial sums of 16 bits hold this many steps, on codes of 4 bits.
  static constexpr int64_t kStepsInWords = 8;

  /// The columns in one register.
  int64_t lanes;
  /// Its rows are a power of two.
  Tile tile;
  /// Adds products to partial sums. Where those are words, they start as null.
  Value (*accumulate)(ImplicitLocOpBuilder &builder, Value partial, Value codes, Value bytes);
  /// Adds words to sums of 32 bits. Null if the partial sums have 32 bits themselves.
  Value (*widen)(ImplicitLocOpBuilder &builder, Value sums, Value words) = nullptr;
  /// Otherwise a code of 8 bits is multiplied in two halves.
  bool takesWholeBytes = false;
};

struct BlockTile {
  struct Operands {
    /// The first row from `plan.pack_rows`, and the bytes from one row to the next.
    Value rows, rowStride;
    /// The starts of these tensors. Without zero points, the middle code is zero.
    Value codes, scales, zeroPoints;
    Value blocks;
    /// The last panel stands in for any that the tile has past it.
    Value firstPanel, lastPanel;
    /// Receives the tile, row by row.
    Value sums;
  };

  /// Calls the microkernel for so many rows, and emits it the first time.
  void multiply(Emitter &e, int64_t rows, Operands operands) const;

  const CodeDot &dot;
  int64_t bits, blockSize;
  /// The bytes of one block of a packed row.
  int64_t packedBytes;
  bool isInteger;
  /// Null if there are no zero points.
  Type zeroPointType;
  bool sharesZeroPoint;
};

} // namespace mlir::qc

#endif
