// Turns the ops of a qc.kernel, which work on whole tensors, into those of one point.

#ifndef QUANTC_LIB_CODEGEN_PLAN_KERNELTONEST_H
#define QUANTC_LIB_CODEGEN_PLAN_KERNELTONEST_H

#include "Placement.h"

namespace mlir::qc::codegen {

/// Places the kernel's results, and adds the nest that computes them.
LogicalResult buildNest(ImplicitLocOpBuilder &builder, Placement &placement, KernelOp kernel);

/// The op's location, which is sure to give getNodeName the op's own name for it.
Location getNamedLoc(Operation *op);

} // namespace mlir::qc::codegen

#endif
