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
  /// Receives the sums, in rows that are `sumsStride` apart.
  Value sums;
  int64_t sumsStride;
  /// Each iteration prefetches from an address that starts here and grows by the stride. Optional.
  Value prefetch = {}, prefetchStride = {};
  /// A pointer that a TileEmitter may pass to its own microkernel.
  Value auxiliary = {};
  /// If given, the rows from this one on do not exist, and the one before stands in for them.
  Value height = {};
  /// Whether the sums go on from what `sums` holds, and not from zero. Only floats can.
  bool resumes = false;
};

/// A tile's rows within a row block.
struct TileRows {
  /// Tiles and rows count from the start of the row block.
  Index number, firstRow;
  Index height;
  /// Lacks the panels.
  TileOperands operands;
};

/// One of the strips that a task sweeps.
struct Strip {
  /// Its number in the matrix, and its first column in the task's sums.
  Index number, column;
  Value panels;
};

/// What a kernel tells a Multiplier about its product.
struct ProductSetup {
  Panels panels;
  /// The rows that are cut into tiles. So only the last tile can be lower than the others.
  Dim rows;
  /// The columns of a sweep.
  int64_t sumsStride;
  /// Whether the sums have 64 bits, and not 32.
  bool isWide = false;
  /// The most rows, and the most tiles, in a row block.
  Dim blockRows = 0, blockTiles = 0;
  /// The calling thread's own memory, of TileEmitter::getScratchBytes.
  Value scratch = {};
  /// The byte at which the band starts. Null if the weights cannot saturate.
  Value bandStart = {};
  /// Point to the results of Multiplier::findSchedule and findRepairs. Optional.
  Value schedule = {}, repairs = {};
};

/// Emits the tiles of one product into one kernel.
class TileEmitter {
public:
  template <typename Part>
  using ForEach = function_ref<void(function_ref<void(const Part &)>)>;

  TileEmitter(Emitter &e, ProductSetup setup) : e(e), setup(std::move(setup)) {}
  virtual ~TileEmitter() = default;

  virtual Dim getScratchBytes() const { return 0; }
  /// Starts a task. `isNewBlock` is false if the one before had the same row block.
  virtual void startTask(Value isNewBlock, ForEach<TileRows> forEachTile,
                         ForEach<Strip> forEachStrip) {}
  /// Fills the sums of one tile.
  virtual void multiply(const TileRows &tile, const Strip &strip, const TileOperands &operands) {
    sum(tile.height, operands);
  }
  /// Ends the kernel.
  virtual void finish() {}

protected:
  /// Calls the microkernel: once, or for each piece of a sum that is too long for its 32 bits.
  void sum(const Index &height, const TileOperands &operands);
  virtual void callMicrokernel(const Index &height, const TileOperands &operands) = 0;

  Emitter &e;
  const ProductSetup setup;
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
  /// For packed weights that can saturate: a table of where, if that is rare enough to be of use.
  virtual std::optional<Tensor> findRepairs(const Tensor &packed, const Panels &panels) const {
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
