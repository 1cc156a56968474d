// Keeps vectors of odd lengths in vector registers.

#ifndef QUANTC_LIB_CODEGEN_OBJECT_ODDVECTORS_H
#define QUANTC_LIB_CODEGEN_OBJECT_ODDVECTORS_H

namespace llvm {
class Module;
} // namespace llvm

namespace mlir::qc::codegen {

/// Pads each vector that another block uses to a length that is a power of two.
///
/// LLVM passes a vector of 48 lanes from block to block as 48 scalars, and puts it together again
/// for each use. Its optimizations hoist such vectors out of loops, so call this after them.
void padOddVectors(llvm::Module &module);

} // namespace mlir::qc::codegen

#endif
