// Symbolic evaluation of the small integer tensors with which models compute shapes.

#ifndef QUANTC_INTERPRETER_SIZEEVALUATOR_H
#define QUANTC_INTERPRETER_SIZEEVALUATOR_H

#include "quantc/Interpreter/Tensor.h"

namespace mlir::qc {

/// Remembers its results, so it must not outlive a change to the values it has seen.
class SizeEvaluator {
public:
  /// The elements in row-major order, if they follow from the sizes of the inputs.
  std::optional<Dims> evaluate(Value value);

private:
  std::optional<Dims> evaluateOp(Operation *op);

  DenseMap<Value, std::optional<Dims>> known;
};

} // namespace mlir::qc

#endif
