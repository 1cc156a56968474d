// The one estimate of time. The quantizer weighs error against it, and code generation chooses
// tiles with it and tells the runtime which dispatches are worth sharing between threads.

#ifndef QUANTC_ANALYSIS_COSTMODEL_H
#define QUANTC_ANALYSIS_COSTMODEL_H

#include "quantc/Dialect/Dim.h"

namespace mlir::qc {

/// What each kind of work costs a processor. The unit is one multiply-add in an int8 GEMM.
struct Rates {
  /// The units that one core gets through in a cycle.
  int64_t unitsPerCycle;
  /// A multiply-add costs this many times as much in float, and in a depthwise convolution.
  int64_t floatFactor, depthwiseFactor;
  /// To fetch a byte of weights from memory.
  int64_t weightByte;
  /// To store a byte of activations, and to load it again.
  int64_t inputByte;
  /// To load an operand from the first-level cache, for each multiply-add of the instruction that
  /// takes it.
  int64_t operandLoad;
  /// To apply one pointwise op to one element.
  int64_t pointwiseOp;
};

/// What a layer or a kernel does. `Count` is `double`, or `Dim` for sizes that only a run knows.
template <typename Count>
struct Work {
  Count multiplyAdds = 0, weightBytes = 0, inputBytes = 0, operandLoads = 0, pointwiseOps = 0;
  bool isFloat = false, isDepthwise = false;
};

/// The time in the units of Rates. Multiplying, loading operands and fetching weights overlap, so
/// only the slowest of the three counts. The rest is added to that.
template <typename Count>
Count estimateTime(const Work<Count> &work, const Rates &rates);

} // namespace mlir::qc

#endif
