// The scales of dynamic quantization, one for each token or image.

#ifndef QUANTC_INTERPRETER_ROWSCALES_H
#define QUANTC_INTERPRETER_ROWSCALES_H

#include "quantc/Dialect/Ops.h"

namespace mlir::qc {

/// The least divisor that brings each row of `x` between `low` and `high`. A row spans the axes
/// from `firstAxis` on. If `low` is 0, negative values do not count.
Value measureRowScales(ImplicitLocOpBuilder &b, Value x, int64_t firstAxis, double low,
                       double high);

} // namespace mlir::qc

#endif
