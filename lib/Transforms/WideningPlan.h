// The decisions of qc-hoist-broadcasts: which sizes are widened, and in which ops.

#ifndef QUANTC_LIB_TRANSFORMS_WIDENINGPLAN_H
#define QUANTC_LIB_TRANSFORMS_WIDENINGPLAN_H

#include "quantc/Builder/ModelBuilder.h"

namespace mlir::qc {

using SizeSet = std::set<Dim>;

/// The sizes of the axes that are each one symbol.
SizeSet getSymbolicSizes(Value value);
/// An op's operands, and the uses in its regions of values from outside.
SmallVector<OpOperand *> getOperandsAndCaptures(Operation *op);

/// A size that may be 1 and broadcast is *narrow*. To *widen* it is to replace it by the size that
/// it finally broadcasts to, its *wide* size.
struct WideningPlan {
  /// The wide size of each size that can be widened at the inputs.
  std::map<Dim, Dim> wide;
  /// The narrow sizes that are widened in each op of the function's own block.
  DenseMap<Operation *, SizeSet> widened;
};

/// Plans the widening of the builder's function. Where no good plan lets a size broadcast, this
/// unifies it with the size that it meets. Fails if they cannot be equal.
FailureOr<WideningPlan> planWidening(ModelBuilder &builder, Location loc);

} // namespace mlir::qc

#endif
