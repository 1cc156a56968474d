// Progress, which only a terminal is shown.

#ifndef QUANTC_SUPPORT_STATUSLINE_H
#define QUANTC_SUPPORT_STATUSLINE_H

#include "mlir/IR/Diagnostics.h"

namespace mlir::qc {

/// A line of a terminal that is rewritten, and cleared in the end or by a diagnostic.
class StatusLine {
public:
  explicit StatusLine(MLIRContext *context)
      : clearer(context, [](Diagnostic &) {
          show("");
          return failure();
        }) {}
  ~StatusLine() { show(""); }

  static void show(const Twine &text) {
    if (llvm::errs().is_displayed())
      llvm::errs() << "\r\033[K" << text;
  }

private:
  ScopedDiagnosticHandler clearer;
};

} // namespace mlir::qc

#endif
