// Marks on diagnostics, which tell a caller what caused an error without reading its text.

#ifndef QUANTC_SUPPORT_DIAGNOSTICS_H
#define QUANTC_SUPPORT_DIAGNOSTICS_H

#include "mlir/IR/Diagnostics.h"

namespace mlir::qc {

/// An error that says nothing about the model, such as a full disk.
InFlightDiagnostic emitSystemError(MLIRContext *context);
bool isSystemError(Diagnostic &diagnostic);

/// While it lives, each error is blamed on a flag. `subject` is the input or the size that the flag
/// names, if any.
class FlagScope {
public:
  FlagScope(MLIRContext *context, StringRef flag, StringRef subject = {});

private:
  ScopedDiagnosticHandler handler;
};

struct BlamedFlag {
  std::string flag, subject;
};
std::optional<BlamedFlag> getBlamedFlag(Diagnostic &diagnostic);

} // namespace mlir::qc

#endif
