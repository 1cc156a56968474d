// How much a kernel does, for the threads and for a profile.

#ifndef QUANTC_LIB_CODEGEN_EMIT_WORK_H
#define QUANTC_LIB_CODEGEN_EMIT_WORK_H

#include "quantc/Analysis/CostModel.h"
#include "quantc/CodeGen/Dialect/Ops.h"

namespace mlir::qc::codegen {

struct KernelWork {
  static KernelWork of(plan::KernelOp kernel, const Rates &rates);

  /// An estimate, which only decides whether the kernel is worth sharing between threads.
  Dim cycles = 0;
  /// The multiply-adds of its GEMMs.
  Dim int8Macs = 0, int16Macs = 0, floatMacs = 0;
};

} // namespace mlir::qc::codegen

#endif
