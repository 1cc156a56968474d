// The hand-over to LLVM.

#ifndef QUANTC_LIB_CODEGEN_BACKEND_H
#define QUANTC_LIB_CODEGEN_BACKEND_H

#include "Image.h"
#include "quantc/CodeGen/CodeGen.h"

namespace mlir::qc::codegen {

/// Lowers the kernels, each for the machine listed under its name, adds the image's tables, the
/// note and the exported function, and writes the format that the options ask for.
LogicalResult runBackend(ModuleOp kernels, const llvm::StringMap<Machine> &machines,
                         const Image &image, const CodeGenOptions &options,
                         llvm::raw_pwrite_stream &os);

} // namespace mlir::qc::codegen

#endif
