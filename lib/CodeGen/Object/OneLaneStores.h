// Keeps a store that LLVM miscompiles away from its instruction selection.

#ifndef QUANTC_LIB_CODEGEN_OBJECT_ONELANESTORES_H
#define QUANTC_LIB_CODEGEN_OBJECT_ONELANESTORES_H

namespace llvm {
class Module;
} // namespace llvm

namespace mlir::qc::codegen {

/// Rewrites each masked store whose mask is a constant with one enabled lane as a scalar store.
///
/// With AVX-512, LLVM 22 merges a truncation into the masked store of its result. It then makes a
/// one-lane store scalar but forgets the truncation, so the last byte of a row of 17 is written as
/// four (llvm/llvm-project#179489). A mask may become constant in any of LLVM's optimizations, so
/// call this after them.
void scalarizeOneLaneStores(llvm::Module &module);

} // namespace mlir::qc::codegen

#endif
