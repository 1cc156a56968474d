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

private:
  Prefetch fetchNextRows(const TileRows &tile, const Strip &strip);

  Emitter &e;
  plan::ScheduleAttr schedule;
  Access lhs, rhs;
  const Panels &panels;
  Dim tileRows, iterations;
};

} // namespace mlir::qc::codegen

#endif
