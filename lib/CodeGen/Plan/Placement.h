// Decides where each tensor of a function is stored.

#ifndef QUANTC_LIB_CODEGEN_PLAN_PLACEMENT_H
#define QUANTC_LIB_CODEGEN_PLAN_PLACEMENT_H

#include "NestBuilder.h"
#include "quantc/Dialect/Model.h"

namespace mlir::qc::codegen {

/// Buffers, and the copies that a view may need, go to the builder's insertion point.
class Placement {
public:
  Placement(ImplicitLocOpBuilder &builder, func::FuncOp function);

  void set(Value value, const Access &access) { places[value] = access; }
  /// Where a nest is to store the value. Asking again gives the same place.
  Access placeResult(Value value);
  /// The part of a pad's or concat's result that one of its inputs fills.
  Access getPart(OpOperand &input);
  /// The caller's memory for the value that is returned or yielded, or its part of a ragged loop's
  /// result. Nothing if there is no such memory yet, as for an output whose size is late.
  std::optional<Access> findOutput(OpOperand &use);
  /// Where a value can be read. It is a constant, a view, a state, or has been placed. A view that
  /// strides cannot express is copied when it is first needed.
  Access locate(Value value);
  /// The same, but of a copy if the elements of the last axis are not adjacent.
  Access locateWithAdjacentRows(Value value);
  /// A new copy of the value, in row-major order.
  Access copyToArena(Value value);
  /// Copies the value, unless it lies there already.
  void fill(const Access &target, Value value);
  /// Stores the values of a `qc.cache_append` or a `qc.state_update`, unless they lie there
  /// already.
  void writeState(Operation *write);

  /// Forgets the places that `build` adds, since nothing after a region can use its buffers.
  LogicalResult inRegion(function_ref<LogicalResult()> build);

private:
  std::optional<Access> findDestination(Value value, unsigned stretch);
  /// Where a write of a state has its values stored. Nothing if it packs them.
  std::optional<Access> findTarget(Operation *write);
  Access choosePlace(Value value);
  Access locateView(ViewOpInterface view);

  ImplicitLocOpBuilder &builder;
  llvm::MapVector<Value, Access> places;
  /// The caller's memory for each result that has any.
  SmallVector<std::optional<Access>> outputs;
  /// Two ops have the same number here if no size is bound or checked between them. Only then can
  /// the earlier store into the later one's result, whose size might otherwise not be known yet.
  DenseMap<Operation *, unsigned> stretches;
  DenseMap<std::pair<Block *, Value>, Access> adjacentCopies;
};

} // namespace mlir::qc::codegen

#endif
