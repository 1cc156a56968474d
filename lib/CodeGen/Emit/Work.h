// How much a kernel does, for the threads and for a profile.

#ifndef QUANTC_LIB_CODEGEN_EMIT_WORK_H
#define QUANTC_LIB_CODEGEN_EMIT_WORK_H

#include "quantc/CodeGen/Dialect/Ops.h"

namespace mlir::qc::codegen {

struct Work {
  static Work of(plan::KernelOp kernel);

  /// An estimate, which only decides whether the kernel is worth sharing between threads.
  Dim cycles = 0;
  Dim int8Macs = 0, floatMacs = 0;
};

} // namespace mlir::qc::codegen

#endif
