// Finds the states that hold the last few positions of a tensor, as a causal convolution's does.

#ifndef QUANTC_LIB_ANALYSIS_CAUSALITY_HISTORIES_H
#define QUANTC_LIB_ANALYSIS_CAUSALITY_HISTORIES_H

#include "quantc/Dialect/Model.h"

namespace mlir::qc::causality {

/// A history is a state `s` of `n` positions that is only used as follows, up to transposes:
///
///     all = concat(read(s), x)
///     update(s, the last n positions of all)
///
/// So `all` has each position of `x` after the `n` before it, however the tokens are cut into runs.
struct Histories {
  explicit Histories(func::FuncOp generator);

  /// The ops that give `all`.
  DenseSet<Operation *> concats;
  /// Each `qc.linear_attention` that alone reads a state, and replaces it with its final one.
  DenseSet<Operation *> recurrences;
  /// The ops that only lead from a state to one of those, or from there back to the state.
  DenseSet<Operation *> bookkeeping;
};

} // namespace mlir::qc::causality

#endif
