// Finds the work that a loop would repeat in each step.

#ifndef QUANTC_LIB_CODEGEN_PLAN_LOOPINVARIANCE_H
#define QUANTC_LIB_CODEGEN_PLAN_LOOPINVARIANCE_H

#include "quantc/CodeGen/Dialect/Ops.h"

namespace mlir::qc::codegen {

/// The op before which to copy elements that `nest` reads. That is the outermost loop around the
/// nest that leaves them unchanged, or else the nest. A copy never leaves a branch.
Operation *findEarliestCopyPoint(plan::NestOp nest, const plan::Access &source,
                                 ArrayRef<Dim> shape);

} // namespace mlir::qc::codegen

#endif
