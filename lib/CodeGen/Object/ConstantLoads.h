// Takes the work of making float constants away from AArch64's vector pipes.

#ifndef QUANTC_LIB_CODEGEN_OBJECT_CONSTANTLOADS_H
#define QUANTC_LIB_CODEGEN_OBJECT_CONSTANTLOADS_H

namespace llvm {
class Module;
} // namespace llvm

namespace mlir::qc::codegen {

/// Makes vector arithmetic load its repeated float constants from a table, and the addends that a
/// loop leaves unchanged from the stack.
///
/// `fmla` overwrites its addend, so each step of a polynomial would first copy its coefficient. And
/// where registers are short, LLVM builds a constant anew from an integer in each iteration. Both
/// take the pipes that do the arithmetic, while the load pipes are idle. The loads are volatile, so
/// that LLVM keeps them. Call this after its optimizations, which need to see the constants.
void loadFloatConstants(llvm::Module &module);

} // namespace mlir::qc::codegen

#endif
