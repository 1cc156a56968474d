// The float products whose right operand is a view of a cache or of a constant state. Such a view
// can be applied to the new positions before they are stored, so the product can get a state of
// its own, in another layout or another type.

#ifndef QUANTC_ANALYSIS_STATEREADERS_H
#define QUANTC_ANALYSIS_STATEREADERS_H

#include "quantc/Dialect/Generation.h"

namespace mlir::qc {

/// The way from a state's contents to a view of them.
struct StatePath {
  /// A view that does the same to a cache at every length, and so also to its new positions alone.
  struct Step {
    bool operator==(const Step &other) const {
      return std::tie(kind, dims, perm, axis, start, step) ==
             std::tie(other.kind, other.dims, other.perm, other.axis, other.start, other.step);
    }

    enum class Kind : uint8_t { Reshape, Transpose, Slice } kind;
    /// The result's sizes, with zero for the positions.
    Dims dims;
    /// The result's axis for the positions. A constant state has none.
    std::optional<int64_t> positionAxis;
    SmallVector<int64_t> perm = {};
    int64_t axis = 0;
    Dim start = 0;
    int64_t step = 1;
  };

  const Dims &getDims() const { return steps.back().dims; }
  std::optional<int64_t> getPositionAxis() const { return steps.back().positionAxis; }
  void transpose(ArrayRef<int64_t> perm);
  /// The same view of values that are written to the state.
  Value applyTo(ImplicitLocOpBuilder &builder, Value value) const;

  /// The first step changes nothing. A broadcast is no step, since a product can repeat a matrix.
  SmallVector<Step, 4> steps;
  bool isBroadcast = false;
  /// The positions that slices have left out at the start. They are no step either.
  Dim firstPosition = 0;
};

struct StateReader {
  /// Makes the product read `matrices`, which are all of the state at the end of `path`.
  void redirect(ImplicitLocOpBuilder &builder, const StatePath &path, Value matrices);

  ProductOpInterface product;
  /// The state as it is declared, or as it has been written.
  Value version;
  /// The first position of a cache that the product reads.
  Dim firstPosition;
};

/// The products that view a state in one way. The path ends in their depth and their columns.
struct ReaderGroup {
  StatePath path;
  SmallVector<StateReader> readers;
};

SmallVector<ReaderGroup, 1> findReaderGroups(StateOp state);

/// The reads of a state, before and after the run writes it.
SmallVector<Operation *> collectReads(StateOp state);
SmallVector<Operation *> collectWrites(StateOp state);
/// Erases a state that nothing reads, with its writes.
void eraseState(StateOp state);

/// A new state that is written wherever another is, and has the same names and kind.
class DerivedState {
public:
  /// For a cache, `positionAxis` is set, and its size in `dims` is ignored.
  DerivedState(StateOp source, ArrayRef<Dim> dims, std::optional<int64_t> positionAxis,
               Type element, bool isPacked = false);

  /// Does what `original`, a write of the source, does, but with other values.
  void write(OpBuilder &builder, Operation *original, Value values);
  /// Reads as `f32` what the state holds where the source is at `version`.
  Value read(OpBuilder &builder, Location loc, Value version) const;

private:
  DenseMap<Value, Value> versions;
};

} // namespace mlir::qc

#endif
