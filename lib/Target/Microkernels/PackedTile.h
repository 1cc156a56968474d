// The microkernels for packed weights.

#ifndef QUANTC_LIB_TARGET_MICROKERNELS_PACKEDTILE_H
#define QUANTC_LIB_TARGET_MICROKERNELS_PACKEDTILE_H

#include "PackedDot.h"
#include "PackedStrip.h"

namespace mlir::qc {

/// The rows of one call of a microkernel.
struct PackedRows {
  SmallVector<Value *> listOperands() {
    return {&start, &stride, &sums, &prefetch, &prefetchStride};
  }

  int64_t count;
  /// The first row, as `plan.pack_rows` stores it, and the bytes from one row to the next.
  Value start, stride;
  Value sums;
  /// As in TileOperands, where an iteration is a block. Streams move on together, and between them
  /// take as many bytes as are read.
  Value prefetch, prefetchStride;
  int64_t prefetchStreams = 0;
  /// The fewest tiles that share the prefetching of a strip.
  int64_t fewestTiles = 1;
};

/// The parts in which these instructions multiply an unpacked code, from the highest down.
SmallVector<ByteField, 2> listFields(const PackedFormat &format, const PackedInstructions &dot);

/// Emits the body of a microkernel, for a product with so many `blocks`.
void emitPackedTile(StripReader &weights, const PackedInstructions &dot, const PackedRows &rows,
                    Value blocks);

} // namespace mlir::qc

#endif
