// The files that compileModel writes: the output, its header and its depfile.

#ifndef QUANTC_LIB_COMPILER_OUTPUTS_H
#define QUANTC_LIB_COMPILER_OUTPUTS_H

#include "quantc/Compiler/Compiler.h"
#include "quantc/Support/OutputFile.h"

namespace mlir::qc {

/// The one function that a library exports.
std::string getEntryName(const CompileOptions &options);

/// Refuses paths that would replace one of `inputs`, each other, or a file of another kind.
llvm::Error checkOutputPaths(const CompileOptions &options, ArrayRef<SourceFile> inputs);

/// Writes the library with `write`, and its header.
llvm::Error writeLibrary(const CompileOptions &options, const Summary &summary, WriteFn write);

/// Does nothing unless the options name a depfile.
llvm::Error writeDepfile(const CompileOptions &options, ArrayRef<SourceFile> inputs);

} // namespace mlir::qc

#endif
