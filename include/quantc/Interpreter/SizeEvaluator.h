// Symbolic evaluation of the small integer tensors with which models compute shapes.

#ifndef QUANTC_INTERPRETER_SIZEEVALUATOR_H
#define QUANTC_INTERPRETER_SIZEEVALUATOR_H

#include "quantc/Interpreter/Tensor.h"

#include <set>

namespace mlir::qc {

/// Remembers its results, so it must be told of any change to the values it has seen.
class SizeEvaluator {
public:
  /// The elements in row-major order, if they follow from the sizes of the inputs.
  std::optional<Dims> evaluate(Value value);

  /// Tells the elements of a value that no op here could give, such as module state.
  void assume(Value value, const Tensor &elements);
  /// Tells that an expression is the size of an axis, and so is never negative.
  void assumeSize(const Dim &size) { axisSizes.insert(size); }
  /// Follows a substitution in the function.
  void substitute(const Dim::Atom &atom, const Dim &value);

private:
  std::optional<Dims> evaluateOp(Operation *op);

  DenseMap<Value, std::optional<Dims>> known;
  DenseMap<Value, Dims> assumed;
  std::set<Dim> axisSizes;
};

} // namespace mlir::qc

#endif
