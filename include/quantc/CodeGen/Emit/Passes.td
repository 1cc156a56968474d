#ifndef QUANTC_CODEGEN_EMIT_PASSES_TD
#define QUANTC_CODEGEN_EMIT_PASSES_TD

include "mlir/Pass/PassBase.td"

def EmitKernelsPass : Pass<"plan-emit-kernels", "::mlir::ModuleOp"> {
  let summary = "Turns each kernel into a function of loops over vectors";
  let description = [{
    The function does a range of the kernel's tasks. Each dispatch then names it, and says in
    `launch` how many tasks there are.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::func::FuncDialect",
                           "::mlir::LLVM::LLVMDialect", "::mlir::math::MathDialect",
                           "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect"];
}

#endif
