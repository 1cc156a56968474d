// How a product is cut into tiles, and how its right operand is packed for them.

#ifndef QUANTC_TARGET_PANELS_H
#define QUANTC_TARGET_PANELS_H

#include "quantc/Interpreter/Tensor.h"
#include "quantc/abi.h"

#include <vector>

namespace mlir::qc {

/// The right operand of a product is stored in panels of this many columns.
inline constexpr int64_t kPanelColumns = QC_PANEL_COLUMNS;

/// The results that a microkernel keeps in registers.
struct Tile {
  int64_t getColumns() const { return panels * kPanelColumns; }

  int64_t rows, panels;
};

/// What a multiply-add instruction asks of its operands.
struct Geometry {
  enum class Lhs : uint8_t { F32, U8, I8, I16 };

  Type getLhsType(MLIRContext *context) const;
  int64_t getElementBytes() const { return lhs == Lhs::F32 ? 4 : lhs == Lhs::I16 ? 2 : 1; }
  /// The tile that does the least work for a product with this many columns.
  Tile chooseTile(const Dim &columns) const;

  /// For Panels::suitsColumnTile.
  Tile getColumnTile() const { return {lanes, 1}; }
  bool hasTile(const Tile &tile) const;

  /// The right operand is as wide, and signed.
  Lhs lhs;
  /// The columns in one register.
  int64_t lanes;
  /// The products that one instruction adds to each column.
  int64_t tupleSize;
  /// The tiles that fit the registers, best first.
  std::vector<Tile> tiles;
  /// The tuples of a row that one iteration of the microkernel takes.
  int64_t unroll = 1;
};

/// A matrix as `[panel][k / tupleSize][column in panel][k % tupleSize]`, padded with zeros, so that
/// each instruction's operand is one load and each panel is read from start to end.
struct Panels {
  /// The summed elements that one iteration of the microkernel takes.
  int64_t getIterationDepth() const { return geometry->tupleSize * geometry->unroll; }
  /// The iterations for one segment.
  Dim getIterations() const { return Dim::ceilDiv(segmentLength, getIterationDepth()); }
  Dim getPanelElements() const {
    return (room ? Dim(*room) : getIterations() * getIterationDepth() * segments) * kPanelColumns;
  }
  /// Where a column's first tuple is, from the start of the matrix.
  Dim getColumnOffset(int64_t column) const {
    return getPanelElements() * (column / kPanelColumns) +
           column % kPanelColumns * geometry->tupleSize;
  }
  /// A strip is the panels of one tile.
  Dim getStrips() const { return Dim::ceilDiv(columns, tile.getColumns()); }
  Dim getStripElements() const { return getPanelElements() * tile.panels; }
  Dim getMatrixElements() const { return getStrips() * getStripElements(); }

  /// Whether the columns are so few that the lanes do better along the rows. That needs floats, and
  /// a constant length that fills a register.
  bool suitsColumnTile() const;

  /// Packs one matrix into `packed`, from element `start` on. Its element at depth `k` of column
  /// `n` is number `offset + k * depthStride + n * columnStride` of `source`. All sizes must be
  /// constant, and `packed` must hold zeros.
  void pack(const Tensor &source, int64_t offset, int64_t depthStride, int64_t columnStride,
            Tensor &packed, int64_t start) const;

  const Geometry *geometry;
  Tile tile;
  /// A sum takes `segments` pieces of a row of the left operand, each of them contiguous. Each is
  /// padded to whole iterations. A 3 x 3 convolution has three, one for each line of its window.
  Dim segmentLength;
  int64_t segments;
  Dim columns;
  /// The depth that each panel has room for, in a matrix that grows.
  std::optional<int64_t> room = std::nullopt;
};

} // namespace mlir::qc

#endif
