// The pipelines from an optimized model to the LLVM dialect. docs/architecture.md describes them.

#ifndef QUANTC_CODEGEN_PIPELINES_H
#define QUANTC_CODEGEN_PIPELINES_H

#include "mlir/Pass/PassManager.h"
#include "quantc/Target/Target.h"

namespace mlir::qc {

/// `qc-legalize`, and then `qc-plan`. The result is what `--emit kernels` prints.
void buildPlanPipelines(OpPassManager &passes, ArrayRef<Target> targets);
/// `plan-to-llvm`.
void buildLLVMPipeline(OpPassManager &passes);

/// Registers these pipelines and their passes by name.
void registerCodeGenPasses();
/// Registers the dialects that the pipelines make.
void registerCodeGenDialects(DialectRegistry &registry);

} // namespace mlir::qc

#endif
