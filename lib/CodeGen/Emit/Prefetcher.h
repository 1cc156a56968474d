// Says what each microkernel call of a product prefetches, so that memory is read at an even rate
// while the arithmetic goes on.

#ifndef QUANTC_LIB_CODEGEN_EMIT_PREFETCHER_H
#define QUANTC_LIB_CODEGEN_EMIT_PREFETCHER_H

#include "RowBlocks.h"
#include "quantc/Target/Multiplier.h"

namespace mlir::qc::codegen {

class Prefetcher {
public:
  /// Where a microkernel starts to prefetch, and the bytes by which each iteration moves on.
  using Prefetch = std::pair<Value, Value>;

  Prefetcher(Emitter &e, plan::TiledProductOp op, const Panels &panels, const Dim &tileRows);

  /// What the schedule asks for without K blocking, or two nulls.
  Prefetch fetch(const RowBlock &block, const TileRows &tile, const Strip &strip);
  /// This tile's share of the strip at `next`.
  Prefetch fetchStrip(const RowBlock &block, const TileRows &tile, Value next);

  /// A single row waits for its packed weights, and a core reads two long streams faster than one.
  /// So its tasks *alternate* between the halves of the matrix: 6 strips go in the order 0, 3, 1,
  /// 4, 2, 5. Strips 0 and 3 each fetch half of strip 1 and half of strip 4.
  bool mayAlternate() const { return stripsInHalf != 0; }
  /// The sweep that a row block's task of this number computes.
  Index orderSweep(const Index &task);
  /// Has `multiply` emit one tile, with both streams in a run that has a single row.
  void emitAlternating(const Strip &strip, const TileOperands &operands,
                       function_ref<void(const TileOperands &)> multiply);

private:
  Prefetch fetchNextRows(const TileRows &tile, const Strip &strip);

  Emitter &e;
  plan::ScheduleAttr schedule;
  Access lhs, rhs;
  const Panels &panels;
  Dim tileRows, iterations, allRows;
  /// Zero unless the tasks may alternate.
  int64_t stripsInHalf = 0;
};

} // namespace mlir::qc::codegen

#endif
