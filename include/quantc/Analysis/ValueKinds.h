// Tells the data that flows through a network from its masks, indices and shapes, by where each
// value comes from.

#ifndef QUANTC_ANALYSIS_VALUEKINDS_H
#define QUANTC_ANALYSIS_VALUEKINDS_H

#include "quantc/Dialect/Model.h"

namespace mlir::qc {

/// A result has the highest kind among its operands, in this order.
enum class ValueKind : uint8_t {
  Constant,
  /// Computed from sizes, and from inputs of booleans or wide integers.
  MaskOrIndex,
  Data
};

DenseMap<Value, ValueKind> classifyValues(func::FuncOp function);

/// The names of the inputs that a value depends on.
std::vector<std::string> findInputsOf(Value value);

/// No real activation is this large, but the fill value that a mask adds to scores is.
inline constexpr float kMaskMagnitude = 1e20F;

} // namespace mlir::qc

#endif
