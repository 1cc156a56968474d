#ifndef QUANTC_ANALYSIS_CAUSALITY_H
#define QUANTC_ANALYSIS_CAUSALITY_H

#include "quantc/Analysis/PositionFormulas.h"

namespace mlir::qc {

/// Whether it can be proved that a generator gives each token what it would give it in a run of its
/// own. The values in `settled` count as the same in both runs.
bool isCausal(func::FuncOp generator, PositionFormulas &formulas, const DenseSet<Value> &settled);

} // namespace mlir::qc

#endif
