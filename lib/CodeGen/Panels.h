// The layout of a product's right operand.

#ifndef QUANTC_LIB_CODEGEN_PANELS_H
#define QUANTC_LIB_CODEGEN_PANELS_H

#include "quantc/Interpreter/Tensor.h"
#include "quantc/Target/Target.h"

namespace mlir::qc::codegen {

/// A matrix as `[panel][k / dot.depth][column in panel][k % dot.depth]`, padded with zeros, so that
/// each instruction's operand is one load and each panel one stream.
struct Panels {
  /// Picks the tile that does the least work.
  Panels(const Dot &dot, const Dim &depth, int64_t runs, const Dim &columns);

  /// The summed elements that one turn of the inner loop takes.
  int64_t getStepDepth() const { return dot->depth * dot->unroll; }
  /// The turns for one run.
  Dim getSteps() const { return Dim::ceilDiv(depth, getStepDepth()); }
  Dim getPanelElements() const { return getSteps() * getStepDepth() * runs * kPanelColumns; }
  /// Where a column's first elements are, from the start of the matrix.
  Dim getColumnOffset(int64_t column) const {
    return getPanelElements() * (column / kPanelColumns) + column % kPanelColumns * dot->depth;
  }
  /// A group is the panels of one tile.
  Dim getGroups() const { return Dim::ceilDiv(columns, kPanelColumns * tile.panels); }
  Dim getMatrixElements() const { return getGroups() * tile.panels * getPanelElements(); }

  /// Packs `[columns, runs * depth]` weights.
  void pack(const Tensor &weights, Tensor &packed, int64_t start) const;

  const Dot *dot;
  /// A sum takes `runs` stretches of the left operand, each contiguous and `depth` long. Each is
  /// padded to whole steps. Only a convolution has more than one.
  Dim depth;
  int64_t runs;
  Dim columns;
  Tile tile;
};

} // namespace mlir::qc::codegen

#endif
