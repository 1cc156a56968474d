// What a kernel does, for the threads and for a profile.

#ifndef QUANTC_LIB_CODEGEN_WORK_H
#define QUANTC_LIB_CODEGEN_WORK_H

#include "Plan.h"

namespace mlir::qc::codegen {

struct Work {
  static Work of(const Kernel &kernel);

  /// The kind, and the nodes that it comes from.
  std::string name;
  /// Rough.
  Dim cycles = 0;
  Dim int8Macs = 0, floatMacs = 0;
};

StringRef getKindName(const Kernel &kernel);

} // namespace mlir::qc::codegen

#endif
