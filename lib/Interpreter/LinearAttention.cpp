// `qc.linear_attention`, one column of one head's state at a time.

#include "OpFamilies.h"

using namespace mlir;
using namespace mlir::qc;

SmallVector<Tensor> interpreter::evaluateLinearAttention(ArrayRef<Tensor> operands) {
  const Tensor &queries = operands[0], &keys = operands[1], &values = operands[2],
               &decays = operands[3], &state = operands[4];
  const Tensor *rates = operands.size() > 5 ? &operands[5] : nullptr;
  Tensor outputs(values.getElementType(), values.getShape());
  Tensor finalState(state.getElementType(), state.getShape());
  AxisSplit byToken(values.getShape(), values.getRank() - 2);
  AxisSplit byRow(state.getShape(), state.getRank() - 2);
  int64_t depth = byRow.size;

  std::vector<float> column(depth);
  for (int64_t head : llvm::seq(byRow.outer)) {
    for (int64_t v : llvm::seq(byRow.inner)) {
      for (int64_t k : llvm::seq(depth))
        column[k] = state.getFloat(byRow.index(head, k, v));
      for (int64_t token : llvm::seq(byToken.size)) {
        int64_t row = head * byToken.size + token;
        float recalled = 0, output = 0, update = values.getFloat(byToken.index(head, token, v));
        for (int64_t k : llvm::seq(depth)) {
          column[k] *= decays.getFloat(row * depth + k);
          recalled = std::fma(keys.getFloat(row * depth + k), column[k], recalled);
        }
        if (rates)
          update = (update - recalled) * rates->getFloat(row);
        for (int64_t k : llvm::seq(depth)) {
          column[k] = std::fma(keys.getFloat(row * depth + k), update, column[k]);
          output = std::fma(queries.getFloat(row * depth + k), column[k], output);
        }
        outputs.setFloat(byToken.index(head, token, v), output);
      }
      for (int64_t k : llvm::seq(depth))
        finalState.setFloat(byRow.index(head, k, v), column[k]);
    }
  }
  return {outputs, finalState};
}
