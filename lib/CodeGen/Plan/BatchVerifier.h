// Checks that no pass has moved a run's own values out of the batch loops.

#ifndef QUANTC_LIB_CODEGEN_PLAN_BATCHVERIFIER_H
#define QUANTC_LIB_CODEGEN_PLAN_BATCHVERIFIER_H

#include "quantc/Dialect/Model.h"

namespace mlir::qc::codegen {

/// Outside the batch loops, arguments, states and the inputs' sizes are those of the batch's first
/// run. This fails if the loops or the ops between them depend on an op that reads one there.
LogicalResult verifyBatch(func::FuncOp function, ArrayRef<RaggedLoopOp> loops);

} // namespace mlir::qc::codegen

#endif
