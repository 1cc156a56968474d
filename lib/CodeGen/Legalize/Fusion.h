// Decides which ops share a loop nest.

#ifndef QUANTC_LIB_CODEGEN_LEGALIZE_FUSION_H
#define QUANTC_LIB_CODEGEN_LEGALIZE_FUSION_H

#include "quantc/Dialect/Ops.h"

namespace mlir::qc::codegen {

/// A kernel's expression is walked recursively, so a longer one is cut into several kernels.
inline constexpr size_t kMaxFusedOps = 256;

/// Whether the op leads a loop nest in which pointwise ops can follow it.
bool takesEpilogue(Operation *op);

/// Whether the user's kernel can compute the operand, point by point, instead of loading it.
bool canCompute(OpOperand &use);

/// The ops whose results are never stored, since the kernels of their users compute them. Each
/// other op is the root of its own kernel, which has no other result. So kernels cannot depend on
/// each other in a cycle.
DenseSet<Operation *> findFusedOps(Block &block);

} // namespace mlir::qc::codegen

#endif
