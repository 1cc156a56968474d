// The proof behind `qc-cut-prompts`: that a prompt may be run in chunks.

#ifndef QUANTC_ANALYSIS_CAUSALITY_H
#define QUANTC_ANALYSIS_CAUSALITY_H

#include "quantc/Analysis/PositionFormulas.h"

namespace mlir::qc {

/// Whether it can be proved that a generator gives each token what a run of that token alone would
/// give it. A value for which `formulas` has found switches counts as the same in both runs.
bool isCausal(func::FuncOp generator, PositionFormulas &formulas);

} // namespace mlir::qc

#endif
