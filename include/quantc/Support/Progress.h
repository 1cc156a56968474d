// How a library tells its caller what it is doing.

#ifndef QUANTC_SUPPORT_PROGRESS_H
#define QUANTC_SUPPORT_PROGRESS_H

#include "mlir/Support/LLVM.h"

#include <functional>

namespace mlir::qc {

/// Takes a few words on the current step, which replace the earlier ones. Empty text ends the step.
using ProgressFn = std::function<void(const Twine &)>;

} // namespace mlir::qc

#endif
