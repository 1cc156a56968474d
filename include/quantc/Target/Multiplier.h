// The interface between the GEMM kernel and a target's microkernels. The kernel loops over tiles
// and computes the epilogue. A Multiplier emits everything that depends on the instruction set.

#ifndef QUANTC_TARGET_MULTIPLIER_H
#define QUANTC_TARGET_MULTIPLIER_H

#include "quantc/Emitter/Emitter.h"
#include "quantc/Target/Panels.h"

namespace mlir::qc {

/// How the rows of a left operand lie in memory. Strides count elements.
struct RowLayout {
  /// The distance from the start of a row to the start of one of its segments.
  Index getSegmentOffset(Emitter &e, const Index &segment) const;

  Dim rowStride;
  /// The segments of a row lie on a grid. Both lists are empty if there is one segment.
  Dims segmentShape = {}, segmentStrides = {};
};

/// The arguments of one call of a microkernel.
struct TileOperands {
  RowLayout layout;
  /// Pointers to the tile's first row of the left operand, and to its first panel of the right.
  Value lhs, panels;
  /// The number of K iterations in one segment.
  Value iterations;
  /// Receives the sums, in rows that are `sumsStride` elements apart.
  Value sums;
  Dim sumsStride;
  /// If given, iteration `i` prefetches the address `prefetch + i * prefetchStride`.
  Value prefetch = {}, prefetchStride = {};
  /// A pointer that a TileEmitter may pass to its own microkernel.
  Value auxiliary = {};
  /// If given, the number of rows that exist. The microkernel reads the last of them again in place
  /// of each missing one, so one microkernel serves all heights.
  Value height = {};
  /// If given, a row of values at which each row of sums starts. See Multiplier::takesInitialSums.
  Value initialSums = {};
  /// Whether to add to what `sums` holds, as K blocking needs. Only float microkernels can.
  bool accumulates = false;
  /// If set, the iterations take turns to prefetch so many streams, which start `prefetchStride`
  /// bytes apart. Each turn moves a stream on by one row of a panel.
  int64_t prefetchStreams = 0;
};

/// The rows of one tile.
struct TileRows {
  /// The tile's number and its first row, both counted from the start of the row block.
  Index number, firstRow;
  Index height;
  /// Everything but `panels`, which depends on the strip.
  TileOperands operands;
};

/// The columns of one tile.
struct Strip {
  /// The strip's number in the matrix, and its first column in the task's buffer of sums.
  Index number, column;
  Value panels;
  /// For a stack of matrices, the number of panels before the strip's matrix. Otherwise null.
  Value earlierPanels = {};
};

/// The parameters of packed weights, laid out as in `qc.block_dense`.
struct BlockParameters {
  struct Array {
    /// Whether one element serves the whole matrix.
    bool isShared() const { return blocks == 0; }

    /// A pointer, or null if the weights have no such parameters.
    Value start = {};
    Type element = {};
    /// The number of a column's blocks that have one element.
    int64_t blocks = 1;
  };

  /// Without zero points, PackedFormat::getCenter is the zero point.
  Array scales, subScales, offsets, subOffsets, zeroPoints;
};

/// What a kernel tells a Multiplier about its product.
struct ProductSetup {
  Panels panels;
  /// Each number of rows that a tile can have, from the largest down.
  SmallVector<int64_t> heights;
  /// The length of a row in the buffer of sums, which is the number of columns in a sweep.
  int64_t sumsStride;
  bool hasInt64Sums = false;
  /// Whether to lay the lanes along the rows. Panels::canLayLanesAlongRows must hold.
  bool hasFewColumns = false;
  /// The most rows, and the most tiles, in a row block.
  Dim blockRows = 0, blockTiles = 0;
  /// The rows that a block is likely to have, if those may be far fewer.
  std::optional<Dim> usualRows = std::nullopt;
  /// The calling thread's own memory, with room for TileEmitter::getScratchBytes.
  Value scratch = {};
  /// A byte to subtract from each element of the left operand, or null. See getExactSpan.
  Value lhsZeroPoint = {};
  BlockParameters blockParameters = {};
  /// A pointer to each result of Multiplier::makeTables, by its name.
  llvm::StringMap<Value> tables = {};
};

/// Emits the microkernel calls of one product into one kernel.
class TileEmitter {
public:
  template <typename Part>
  using ForEach = function_ref<void(function_ref<void(const Part &)>)>;

  TileEmitter(Emitter &e, ProductSetup setup) : e(e), setup(std::move(setup)) {}
  virtual ~TileEmitter() = default;

  virtual Dim getScratchBytes() const { return 0; }
  /// Emits what each task does first. `isNewBlock` is an i1, which is false if the previous task
  /// had the same row block.
  virtual void startTask(Value isNewBlock, ForEach<TileRows> forEachTile,
                         ForEach<Strip> forEachStrip) {}
  /// Computes the sums of one tile.
  virtual void multiply(const TileRows &tile, const Strip &strip, const TileOperands &operands) {
    sum(tile.height, operands);
  }
  /// Computes the sums of a tile of the greatest height in the kernel itself, and spreads `steps`
  /// steps of other work among the multiplications. Those may still read the sums that this tile
  /// replaces. Requires Multiplier::canInterleave.
  virtual void multiplyInterleaved(const TileOperands &operands, int64_t steps,
                                   function_ref<void(const Index &)> emitStep) {
    llvm_unreachable("the multiplier cannot interleave");
  }
  /// Emits what the kernel does after its last task.
  virtual void finish() {}

protected:
  /// Calls the microkernel once. For sums of 64 bits, calls it for each range of K that cannot
  /// overflow its 32 bits, and adds up the results.
  void sum(const Index &height, const TileOperands &operands);
  virtual void callMicrokernel(const Index &height, const TileOperands &operands) = 0;

  Emitter &e;
  const ProductSetup setup;
};

/// One way to multiply matrices, such as with one instruction.
class Multiplier {
public:
  /// The distance from the lowest byte to the highest.
  static constexpr int64_t kFullSpan = UINT8_MAX;

  /// Constant data that a multiplier derives from the weights, and that only it understands.
  struct Table {
    StringRef name;
    Tensor data;
  };

  explicit Multiplier(Geometry geometry) : geometry(std::move(geometry)) {}
  virtual ~Multiplier() = default;

  /// The widest range of activations that the instruction multiplies exactly by these weights. If
  /// that is less than kFullSpan, the product needs a left zero point. The microkernel is then
  /// exact for any activations, and fastest for those from the zero point up to this much above it.
  ///
  /// `weights` are bytes that are summed along `axis`, or null if only a run knows them. Unsigned
  /// ones count from 128. Weights that are in panels may be given as one list.
  virtual int64_t getExactSpan(const Tensor *weights, int64_t axis) const { return kFullSpan; }
  /// The microkernel reads each segment of a row in whole multiples of this many elements.
  virtual int64_t getReadLength(bool hasLhsZeroPoint) const {
    return geometry.tupleSize * geometry.unroll;
  }
  /// Tables with which the microkernel is faster on this constant matrix. It also works without.
  virtual std::vector<Table> makeTables(const Tensor &matrix, const Panels &panels,
                                        bool hasLhsZeroPoint) const {
    return {};
  }
  /// Whether the microkernel uses TileOperands::prefetch.
  virtual bool prefetches() const { return true; }
  /// Whether the microkernel uses TileOperands::initialSums.
  virtual bool takesInitialSums() const { return false; }
  /// Whether a tile leaves enough registers for TileEmitter::multiplyInterleaved.
  virtual bool canInterleave() const { return false; }
  /// Returns an emitter that writes into `e`, from its present insertion point on.
  virtual std::unique_ptr<TileEmitter> start(Emitter &e, const ProductSetup &setup) const = 0;

  const Geometry geometry;
};

} // namespace mlir::qc

#endif
