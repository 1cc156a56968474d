// Decides where each tensor of a function is stored.

#ifndef QUANTC_LIB_CODEGEN_PLAN_PLACEMENT_H
#define QUANTC_LIB_CODEGEN_PLAN_PLACEMENT_H

#include "NestBuilder.h"

namespace mlir::qc::codegen {

/// Buffers, and the copies that a view may need, go to the builder's insertion point.
class Placement {
public:
  explicit Placement(ImplicitLocOpBuilder &builder) : builder(builder) {}

  void set(Value value, const Access &access) { places[value] = access; }
  /// Where a nest is to store the value. Asking again gives the same place.
  Access placeResult(Value value);
  /// The part of a pad's or concat's result that one of its inputs fills.
  Access getPart(OpOperand &input);
  /// The caller's memory for a returned value.
  Access placeOutput(OpOperand &returned);

  /// Where a value can be read. It is a constant, a view, or has been placed. A view that strides
  /// cannot express is copied when it is first needed.
  Access locate(Value value);
  /// A new copy of the value, in row-major order.
  Access copyToArena(Value value);

private:
  Access choosePlace(Value value);
  Access locateView(ViewOpInterface view);

  ImplicitLocOpBuilder &builder;
  DenseMap<Value, Access> places;
};

} // namespace mlir::qc::codegen

#endif
