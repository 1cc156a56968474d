// The layout of a product's right operand.

#ifndef QUANTC_LIB_CODEGEN_PANELS_H
#define QUANTC_LIB_CODEGEN_PANELS_H

#include "quantc/Interpreter/Tensor.h"
#include "quantc/Target/Target.h"

namespace mlir::qc::codegen {

/// A matrix as `[panel][k / dot.depth][column in panel][k % dot.depth]`, padded with zeros, so that
/// each instruction's operand is one load and each panel one stream.
struct Panels {
  /// Picks the tile that does the least work on a matrix with about this many columns.
  Panels(const Dot &dot, const Dim &depth, const Dim &columns, int64_t likelyColumns);

  /// The summed elements that one turn of the inner loop takes.
  int64_t getStepDepth() const { return dot->depth * dot->unroll; }
  Dim getSteps() const { return Dim::ceilDiv(depth, getStepDepth()); }
  Dim getPanelElements() const { return getSteps() * getStepDepth() * kPanelColumns; }
  /// A group is the panels of one tile.
  Dim getGroups() const { return Dim::ceilDiv(columns, kPanelColumns * tile.panels); }
  Dim getMatrixElements() const { return getGroups() * tile.panels * getPanelElements(); }

  /// Packs `[columns, depth]` weights.
  Tensor pack(const Tensor &weights) const;

  const Dot *dot;
  Dim depth, columns;
  Tile tile;
};

} // namespace mlir::qc::codegen

#endif
