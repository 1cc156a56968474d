// What the GEMM kernel reads from a `plan.tiled_product` and its nest before it emits any loop.

#ifndef QUANTC_LIB_CODEGEN_EMIT_PRODUCTFACTS_H
#define QUANTC_LIB_CODEGEN_EMIT_PRODUCTFACTS_H

#include "NestEmitter.h"
#include "quantc/Target/Multiplier.h"

namespace mlir::qc::codegen {

const Multiplier &getMultiplier(plan::TiledProductOp op, const Target &target);

/// With K blocking, the result describes the matrix of one segment.
Panels getPanels(plan::TiledProductOp op, const Multiplier &multiplier, Tile tile);

/// The heights that a tile can have, from the largest down. A whole tile has `tileRows`.
SmallVector<int64_t> listTileHeights(plan::TiledProductOp op, Tile tile, const Dim &tileRows);

/// Gives `setup` the zero point, the block parameters and the tables that the op has.
void findParameters(NestEmitter &e, plan::TiledProductOp op, ProductSetup &setup);

/// The view of a row buffer into which the microkernel can store the sums itself, or null. That
/// needs a nest that does nothing else with them, and rows that have room for whole tiles.
Value findDirectResult(plan::TiledProductOp op, const Panels &panels);

/// The op that adds an integer for each column to the product, or subtracts one, if that is the
/// product's only use.
Operation *findColumnOffset(plan::TiledProductOp op);

} // namespace mlir::qc::codegen

#endif
