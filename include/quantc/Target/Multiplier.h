// One way to multiply matrices. The product kernel walks the tiles and computes what follows them,
// and leaves all that depends on the instructions to a Multiplier.

#ifndef QUANTC_TARGET_MULTIPLIER_H
#define QUANTC_TARGET_MULTIPLIER_H

#include "quantc/Emitter/Emitter.h"
#include "quantc/Target/Panels.h"

namespace mlir::qc {

/// Where a sum could saturate, activations are first clamped to a band from some start to this much
/// above it, and counted from that start. Two products of such bytes with any weights fit 16 bits.
inline constexpr int64_t kBandWidth = 128;

/// How the rows of a left operand lie in memory. Strides count elements.
struct RowLayout {
  /// Where a segment starts, from the start of its row.
  Index getSegmentOffset(Emitter &e, const Index &segment) const;

  Dim rowStride;
  /// The segments of a row lie on a grid. Both are empty if there is one segment.
  Dims segmentShape = {}, segmentStrides = {};
};

/// What a microkernel is called with.
struct TileOperands {
  RowLayout layout;
  /// The start of the tile's first row, and of its first panel.
  Value lhs, panels;
  /// The number of iterations in one segment.
  Value iterations;
  /// Receives the sums: 32 bits each, in rows as wide as the tile.
  Value sums;
  /// Each iteration prefetches from an address that starts here and grows by the stride. Optional.
  Value prefetch = {}, prefetchStride = {};
  /// A pointer that TileEmitter::prepare may pass to its own microkernel.
  Value auxiliary = {};
};

/// A tile's rows within a row block.
struct TileRows {
  /// Tiles and rows count from the start of the row block.
  Index number, firstRow;
  Index height;
  /// Lacks the panels.
  TileOperands operands;
};

/// What a kernel tells a Multiplier about its product.
struct ProductSetup {
  Panels panels;
  /// The rows that are cut into tiles. So only the last tile can be lower than the others.
  Dim rows;
  /// The most rows, and the most tiles, in a row block.
  Dim blockRows = 0, blockTiles = 0;
  /// The calling thread's own memory, of TileEmitter::getScratchBytes.
  Value scratch = {};
  /// The byte at which the band starts. Null if the weights cannot saturate.
  Value bandStart = {};
  /// Points to the result of Multiplier::findSchedule. Optional.
  Value schedule = {};
};

/// Emits the tiles of one product into one kernel.
class TileEmitter {
public:
  using ForEachTile = function_ref<void(function_ref<void(const TileRows &)>)>;

  virtual ~TileEmitter() = default;

  virtual Dim getScratchBytes() const { return 0; }
  /// Starts a task. `isNewBlock` is false if the one before had the same row block.
  virtual void startTask(Value isNewBlock, ForEachTile forEachTile) {}
  /// Returns the operands for `multiply`. `strip` is the number of the tile's strip.
  virtual TileOperands prepare(const TileRows &tile, const Index &strip, TileOperands operands) {
    return operands;
  }
  /// Fills the sums. A sum that is too long for 32 bits takes several calls.
  virtual void multiply(const Index &height, const TileOperands &operands) = 0;
  /// Completes the sums, which have the type `element` by now.
  virtual void complete(const TileRows &tile, const TileOperands &operands, Type element) {}
  /// Ends the kernel.
  virtual void finish() {}
};

class Multiplier {
public:
  explicit Multiplier(Geometry geometry) : geometry(std::move(geometry)) {}
  virtual ~Multiplier() = default;

  /// Whether some activations could make a sum saturate, so that they need a band. `weights` are
  /// bytes that are summed along `axis`, or null if they are known only at run time. Unsigned ones
  /// count from 128. Packed weights may be given as one list.
  virtual bool canSaturate(const Tensor *weights, int64_t axis) const { return false; }
  /// A table that lets the microkernel do less work on these packed weights, if there is one.
  virtual std::optional<Tensor> findSchedule(const Tensor &packed, const Panels &panels,
                                             bool hasBand) const {
    return std::nullopt;
  }
  /// Whether the microkernel heeds TileOperands::prefetch.
  virtual bool prefetches() const { return true; }
  /// The result emits into `e`, from its present insertion point on.
  virtual std::unique_ptr<TileEmitter> start(Emitter &e, const ProductSetup &setup) const = 0;

  const Geometry geometry;
};

} // namespace mlir::qc

#endif
