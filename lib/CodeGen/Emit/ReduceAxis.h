// Combining the vectors of one axis, in the order of operations that docs/numerics.md gives.

#ifndef QUANTC_LIB_CODEGEN_EMIT_REDUCEAXIS_H
#define QUANTC_LIB_CODEGEN_EMIT_REDUCEAXIS_H

#include "NestEmitter.h"

namespace mlir::qc::codegen {

/// Gives the vector that starts at a position of the axis.
using NextVector = function_ref<Value(const Index &, Value mask)>;

using Combine = function_ref<Value(Value, Value)>;

/// Reduces the vectors of one axis to a vector of kLanes.
Value reduceToLanes(NestEmitter &e, const Dim &length, Value initial, Combine combine,
                    bool inAnyOrder, NextVector next);
/// Reduces the vectors of one axis to a scalar.
Value reduceAxis(NestEmitter &e, const Dim &length, Combiner combiner, Type element,
                 NextVector next);

/// Reduces the lanes of up to kLanes rows together. Each row gets what Emitter::reduceLanes would
/// give it, but the rows share the instructions, so each takes three in place of eight.
class RowTotals {
public:
  RowTotals(Emitter &e, Type element)
      : e(e), element(element), memory(e.allocate(getRegisterType(element), kLanes * kLanes)) {}

  /// Takes the kLanes partial totals of a row, or those of several rows from this one on.
  void set(const Index &row, Value lanes) { e.store(lanes, locate(row)); }
  /// Takes only some of a row's partial totals.
  void setFrom(const Index &row, const Index &firstLane, Value lanes) {
    e.store(lanes, e.advance(locate(row), element, firstLane));
  }
  /// Returns a vector with each row's total. The lanes of rows that were not set have any value.
  Value reduce(Combine combine);

private:
  Value locate(const Index &row) { return e.advance(memory, element, row * kLanes); }

  Emitter &e;
  Type element;
  Value memory;
};

} // namespace mlir::qc::codegen

#endif
