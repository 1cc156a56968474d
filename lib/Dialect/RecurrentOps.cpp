#include "quantc/Dialect/Ops.h"

using namespace mlir;
using namespace mlir::qc;

LogicalResult LinearAttentionOp::verify() {
  Dims keys = getDims(getKeys()), values = getDims(getValues()), state = values;
  if (keys.size() < 2 || values.empty() ||
      ArrayRef(keys).drop_back() != ArrayRef(values).drop_back()) // C1
    return emitOpError("expects a row of keys and one of values for each token of each head");
  state.end()[-2] = keys.back();
  if (getDims(getState()) != state) // C1
    return emitOpError() << "expects a state of shape " << formatDims(state);
  keys.back() = 1;
  if (getRates() && getDims(getRates()) != keys) // C2
    return emitOpError() << "expects rates of shape " << formatDims(keys);
  return success();
}
