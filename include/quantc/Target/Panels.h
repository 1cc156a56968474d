// The tiles of a GEMM, and the layout in which microkernels read its right operand.

#ifndef QUANTC_TARGET_PANELS_H
#define QUANTC_TARGET_PANELS_H

#include "quantc/Dialect/BlockFormat.h"
#include "quantc/Interpreter/Tensor.h"
#include "quantc/abi.h"

#include <vector>

namespace mlir::qc {

/// The right operand of a product is stored in panels of this many columns.
inline constexpr int64_t kPanelColumns = 16;

/// The block of results that a microkernel keeps in registers, which the literature calls MR x NR.
struct Tile {
  int64_t getColumns() const { return panels * kPanelColumns; }
  bool operator==(const Tile &other) const { return rows == other.rows && panels == other.panels; }

  int64_t rows, panels;
};

/// The operand types and shapes of a multiplier's microkernels.
struct Geometry {
  enum class Lhs : uint8_t { F32, U8, I8, I16 };

  Type getLhsType(MLIRContext *context) const;
  int64_t getElementBytes() const { return lhs == Lhs::F32 ? 4 : lhs == Lhs::I16 ? 2 : 1; }
  /// The tile of the microkernel for few columns, which has a row in each lane.
  Tile getFewColumnsTile() const { return {lanes, 1}; }

  /// The left operand's type. The right operand's is as wide, and signed.
  Lhs lhs;
  /// The number of columns in one register.
  int64_t lanes;
  /// The number of products that one instruction adds to each column (KR).
  int64_t tupleSize;
  /// The tiles that fit the registers, best first.
  std::vector<Tile> tiles;
  /// The number of tuples that one K iteration takes from each row.
  int64_t unroll = 1;
  /// Whether a tile of any lower height also takes one pass over the weights, in registers.
  bool hasEachHeight = true;
};

/// A matrix as `[panel][k / tupleSize][column in panel][k % tupleSize]`, padded with zeros, so that
/// each instruction's operand is one load and each panel is read from start to end.
struct Panels {
  /// The number of terms that one K iteration of the microkernel adds to each sum.
  int64_t getIterationDepth() const {
    return packed ? packed->blockSize : geometry->tupleSize * geometry->unroll;
  }
  /// The number of K iterations in one segment.
  Dim getIterations() const { return Dim::ceilDiv(segmentLength, getIterationDepth()); }
  /// An element of packed weights is a byte, which may hold several codes.
  Dim getPanelElements() const {
    int64_t inIteration = packed ? packed->blockSize * packed->bits / 8 : getIterationDepth();
    return (depthCapacity ? *depthCapacity : getIterations() * inIteration * segments) *
           kPanelColumns;
  }
  /// The distance from the start of the matrix to a column's first tuple.
  Dim getColumnOffset(int64_t column) const {
    return getPanelElements() * (column / kPanelColumns) +
           column % kPanelColumns * geometry->tupleSize;
  }
  /// A strip is the panels of one tile.
  Dim getStrips() const { return Dim::ceilDiv(columns, tile.getColumns()); }
  Dim getStripElements() const { return getPanelElements() * tile.panels; }
  Dim getMatrixElements() const { return getStrips() * getStripElements(); }

  /// Whether the microkernel for few columns applies. It transposes squares of floats, so it needs
  /// a constant number of columns that fits one, and a constant segment length that fills one.
  bool canLayLanesAlongRows() const;

  /// Packs one matrix into `packed`, from element `start` on. Its element at depth `k` of column
  /// `n` is number `offset + k * depthStride + n * columnStride` of `source`. All sizes must be
  /// constant, and `packed` must hold zeros.
  void pack(const Tensor &source, int64_t offset, int64_t depthStride, int64_t columnStride,
            Tensor &packed, int64_t start) const;

  const Geometry *geometry;
  Tile tile;
  /// A row of the left operand consists of `segments` contiguous pieces, and each is padded to
  /// whole iterations here. A 3 x 3 convolution has three, one for each line of its window.
  Dim segmentLength;
  int64_t segments;
  Dim columns;
  /// The depth for which each panel has memory, if a product may read less, as of a cache.
  std::optional<Dim> depthCapacity = std::nullopt;
  /// Set for packed weights. Their last strip is not padded to whole tiles.
  std::optional<PackedFormat> packed = std::nullopt;
  /// Set if the floats are stored as `f16`, `bf16` or `i8`.
  Type narrow = {};
};

} // namespace mlir::qc

#endif
