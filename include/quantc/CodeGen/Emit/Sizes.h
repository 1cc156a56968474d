// The list of sizes that a plan's kernels and tables refer to.

#ifndef QUANTC_CODEGEN_EMIT_SIZES_H
#define QUANTC_CODEGEN_EMIT_SIZES_H

#include "quantc/CodeGen/Dialect/Ops.h"
#include "quantc/Emitter/SizeTable.h"

namespace mlir::qc {

/// A table that knows the signature's symbols, and starts with its `kernel_sizes`.
SizeTable makeSizeTable(plan::SignatureOp signature);

} // namespace mlir::qc

#endif
