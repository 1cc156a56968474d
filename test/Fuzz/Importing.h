// What the fuzzers of importers share.

#ifndef QUANTC_TEST_FUZZ_IMPORTING_H
#define QUANTC_TEST_FUZZ_IMPORTING_H

#include "mlir/IR/Verifier.h"
#include "quantc/Import/Import.h"

namespace mlir::qc {

/// An importer must give a valid module, or say why not.
inline void checkImport(function_ref<OwningOpRef<ModuleOp>(MLIRContext &)> import) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<QCDialect, func::FuncDialect>();
  context.printOpOnDiagnostic(false);
  std::string error;
  context.getDiagEngine().registerHandler([&](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() == DiagnosticSeverity::Error)
      error = diagnostic.str();
  });
  OwningOpRef<ModuleOp> module = import(context);
  if (module && failed(verify(*module)))
    llvm::report_fatal_error("the module is invalid: " + Twine(error));
  if (!module && error.empty())
    llvm::report_fatal_error("the file is refused without a message");
}

} // namespace mlir::qc

#endif
