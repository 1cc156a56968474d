// Emits `qc.round_rows` for a few rows at a time, wherever a kernel keeps them.

#ifndef QUANTC_LIB_CODEGEN_EMIT_ROWROUNDING_H
#define QUANTC_LIB_CODEGEN_EMIT_ROWROUNDING_H

#include "ReduceAxis.h"
#include "VectorArithmetic.h"
#include "quantc/Interpreter/Int16.h"

namespace mlir::qc::codegen {

class RowRounder {
public:
  /// Gives the floats of a row from a position on, with zeros in the lanes that the mask hides.
  using Load = function_ref<Value(const Index &row, const Index &at, Value mask)>;
  using Store = function_ref<void(const Index &row, const Index &at, Value mask, Value codes)>;

  /// Create it outside the kernel's loops.
  RowRounder(NestEmitter &e, const RowLimits &limits, const Dim &length);

  /// Rounds from 1 to kLanes rows, and returns their scales with a lane for each.
  Value round(const Index &rows, Load load, Store store);

  /// The two halves of `round`, for a kernel that does other work between them. The first returns
  /// the scales and the factors. It takes the rows' usual norms if the kernel has them already.
  VectorArithmetic::Pair chooseScales(const Index &rows, Load load,
                                      std::optional<RowNorms<Value>> norms = std::nullopt);
  /// `factors` points at a float for each row.
  void applyFactors(const Index &rows, Value factors, Load load, Store store);

private:
  RowNorms<Value> measure(const Index &rows, Load load, std::optional<Value> prescales);
  Value spill(Value lanes);
  Value pick(Value spilled, const Index &row);

  NestEmitter &e;
  VectorArithmetic m;
  RowLimits limits;
  Dim length;
  RowTotals magnitudes, squares, peaks;
};

} // namespace mlir::qc::codegen

#endif
