// The proof behind `qc-slice-windows`: that attention's mask hides all keys but the latest.

#ifndef QUANTC_ANALYSIS_SLIDINGWINDOWS_H
#define QUANTC_ANALYSIS_SLIDINGWINDOWS_H

#include "quantc/Analysis/PositionFormulas.h"

namespace mlir::qc {

/// The attribute of a generator that lists the windows to which its attention has been sliced.
inline constexpr StringLiteral kWindowsAttr = "qc.windows";

/// Given the product of attention's weights and its values, returns the fewest tokens for which it
/// can be proved that each query sees only that many keys, up to its own. Returns nothing if there
/// is no such number below the length of the context.
std::optional<int64_t> findWindow(BatchMatmulOp attention, PositionFormulas &formulas);

/// The number of keys that a run leaves out. The rest starts at a whole vector, so each key keeps
/// its lane in the sum of a softmax.
Dim countSlicedKeys(func::FuncOp generator, int64_t window);

/// Makes a generator read all keys again, as before `qc-slice-windows`.
void restoreSlicedKeys(func::FuncOp generator);

} // namespace mlir::qc

#endif
