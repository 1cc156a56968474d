// Tells a network's signals from its masks, indices and shapes, by where each value comes from.

#ifndef QUANTC_LIB_QUANTIZER_ORIGINS_H
#define QUANTC_LIB_QUANTIZER_ORIGINS_H

#include "quantc/Dialect/Model.h"

namespace mlir::qc::quantizer {

/// A value has the last of the origins of its operands.
enum class Origin : uint8_t {
  Constant,
  /// Follows from sizes, and from inputs of booleans or wide integers.
  Control,
  Signal
};

DenseMap<Value, Origin> findOrigins(func::FuncOp function);

/// The names of the inputs that a value depends on.
std::vector<std::string> findInputsOf(Value value);

/// No signal is this large, but the value that a mask adds to hidden scores is.
inline constexpr float kMaskMagnitude = 1e20F;

} // namespace mlir::qc::quantizer

#endif
