// Attention for a few tokens waits for its cache, which comes from main memory in pages of its own.
// Read as one stream, that gives little more than half of the rate that a core can reach. So each
// product of the chain fetches what the next one will read, in several streams at once: the product
// with the keys fetches the values, and that with the values the next head's keys.

#ifndef QUANTC_LIB_CODEGEN_EMIT_CACHEPREFETCH_H
#define QUANTC_LIB_CODEGEN_EMIT_CACHEPREFETCH_H

#include "NestEmitter.h"
#include "quantc/Target/Multiplier.h"

namespace mlir::qc::codegen {

class CachePrefetch {
public:
  /// The product whose matrices this one fetches, or null. The kernel needs that one's buffer too.
  static plan::TiledProductOp findPartner(plan::TiledProductOp op, const Target &target);

  CachePrefetch(NestEmitter &e, plan::TiledProductOp op, const Panels &panels)
      : e(e), op(op), partner(findPartner(op, e.target)), panels(panels) {}

  /// Has `multiply` emit one tile, with this strip's share of the fetching where that pays.
  /// `matrix` has the coordinates of the nest's axes before the rows.
  void emit(ArrayRef<Index> matrix, const TileRows &tile, const Strip &strip,
            const TileOperands &operands, function_ref<void(const TileOperands &)> multiply);

private:
  TileOperands aim(TileOperands operands, ArrayRef<Index> matrix, const Strip &strip);
  /// The start of the partner's matrix that comes `ahead` after this one, or of its last.
  Value locate(ArrayRef<Index> matrix, int64_t ahead);

  NestEmitter &e;
  plan::TiledProductOp op, partner;
  const Panels &panels;
};

} // namespace mlir::qc::codegen

#endif
