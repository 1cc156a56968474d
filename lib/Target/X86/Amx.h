// Intel's matrix unit.

#ifndef QUANTC_LIB_TARGET_X86_AMX_H
#define QUANTC_LIB_TARGET_X86_AMX_H

#include "MatrixUnit.h"

namespace mlir::qc {

/// Returns a unit that emits the real instructions, or one that emulates them in plain arithmetic.
const MatrixUnit &getAmx(bool emulated);

} // namespace mlir::qc

#endif
