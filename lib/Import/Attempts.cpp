#include "quantc/Import/Attempts.h"

using namespace mlir;
using namespace mlir::qc;

OwningOpRef<ModuleOp> qc::importInAttempts(MLIRContext &context,
                                           function_ref<OwningOpRef<ModuleOp>(Attempt &)> import) {
  Attempt general;
  std::vector<Diagnostic> diagnostics;
  OwningOpRef<ModuleOp> module;
  {
    ScopedDiagnosticHandler holdBack(
        &context, [&](Diagnostic &diagnostic) { diagnostics.push_back(std::move(diagnostic)); });
    module = import(general);
  }
  if (!module && general.avoidedAssumption) {
    Attempt usual = {/*assumesUsualSizes=*/true};
    return import(usual);
  }
  for (Diagnostic &diagnostic : diagnostics)
    context.getDiagEngine().emit(std::move(diagnostic));
  return module;
}
