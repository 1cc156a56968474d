// Computes the body of a nest on vectors. Each kind of kernel supplies the loops.

#ifndef QUANTC_LIB_CODEGEN_EMIT_NESTEMITTER_H
#define QUANTC_LIB_CODEGEN_EMIT_NESTEMITTER_H

#include "KernelEmitter.h"
#include "quantc/CodeGen/Dialect/Ops.h"
#include "quantc/Target/Target.h"

namespace mlir::qc::codegen {

using plan::Access;

/// The points that one vector computes. They follow each other along `laneAxis`, from `first` on.
struct Points {
  SmallVector<Index> first;
  size_t laneAxis;
  /// Null if all lanes count.
  Value mask;
};

class NestEmitter : public KernelEmitter {
public:
  /// The vector for each value of the nest that has been computed.
  using Known = DenseMap<Value, Value>;

  NestEmitter(FunctionLibrary &library, const Target &target, plan::NestOp nest,
              ValueRange buffers);
  /// Fails if the nest has an op that cannot be emitted.
  FailureOr<EmittedKernel> finishNest();

  /// Coordinates that are left out at the end count as zero.
  Value getAddress(const Access &access, ArrayRef<Index> coordinates);
  Value read(const Access &access, const Points &points);
  void write(const Access &access, const Points &points, Value vector);
  /// Converts a vector to the bits that are stored for it.
  Value toStoredForm(const Access &access, Value vector);
  void writeOne(const Access &access, ArrayRef<Index> coordinates, Value scalar);

  /// Counts a negative index from `rows`, and tells whether it is then inside them. A bad index
  /// becomes zero, and fails the kernel. Of the vector, only the first lane counts.
  std::pair<Index, Value> checkIndex(Value indices, const Dim &rows);

  /// Computes a value of the nest that does not depend on its anchor.
  Value evaluate(Value value, const Points &points);
  /// The same, where some values are known already. It adds those that it computes.
  Value evaluate(Value value, const Points &points, Known &known);
  /// Computes all that the nest stores, and widens its ranges. `divert` takes the place of storing.
  void finishPoints(const Points &points, Known known = Known(),
                    function_ref<void(plan::StoreOp, Value)> divert = nullptr);
  /// The same, given the anchor's result.
  void finishPoints(const Points &points, Value anchor) {
    finishPoints(points, Known{{nest.getAnchor()->getResult(0), anchor}});
  }
  /// The same for `height` rows from `corner` on, and `width` columns or the rest of the last axis.
  /// The anchor's results lie at `sums`, in rows of `width`, a multiple of kLanes.
  void finishTile(ArrayRef<Index> corner, const Index &height, Value sums, int64_t width);

  /// Whether each lane may take a row of its own, and enough rows exist for that. A stage of a
  /// chain may not, since the chain calls it by rows.
  bool canSpreadRows();
  /// Makes tasks of `taskRows` rows. The body gets the first point of a row in each lane.
  void forEachVectorOfRows(int64_t taskRows, function_ref<void(const Points &)> body);
  /// The number of lanes in which to compute the body, where a row is long enough.
  int64_t getWidest() const { return widest; }

  const Target &target;
  plan::NestOp nest;
  const Dims shape;

private:
  Value readLanes(const Access &access, Value address, const Dim &stride, Value mask);
  Value readSpacedLanes(const Access &access, Value address, int64_t stride);
  Value gatherLanes(const Access &access, Value address, Value offsets, Value mask);
  void storeTail(Value vector, Value address, Value mask);
  Value laneOffsets(const Dim &stride);
  Value compute(Operation *op, const Points &points, Known &known);
  std::pair<Value, Value> resolveIndex(Value index, Value rows);
  Value lookUp(plan::LookUpOp op, Value indices, const Points &points);
  void widenRange(plan::WidenRangeOp op, Value vector, Value mask);
  void publishRange(plan::WidenRangeOp op);

  int64_t widest;
  /// For each range, the variables with the lowest and the highest value of each lane.
  DenseMap<Operation *, std::array<Value, 2>> ranges;
  Operation *unknownOp = nullptr;
};

} // namespace mlir::qc::codegen

#endif
