// From a model's object files to the files that a program builds with.

#ifndef QUANTC_LIB_DRIVER_LIBRARY_H
#define QUANTC_LIB_DRIVER_LIBRARY_H

#include "StagedFile.h"
#include "Summary.h"
#include "quantc/CodeGen/CodeGen.h"

namespace mlir::qc {

/// A model's code and weights, and the runtime.
class Objects {
public:
  /// Reports why it fails.
  LogicalResult generate(func::FuncOp function, const CodeGenOptions &options);

  /// Creates `library`. No other is named in it, so libc is the one that loads it.
  llvm::Error link(TemporaryFile &library);
  llvm::Error writeSharedObject(raw_ostream &os);
  llvm::Error writeArchive(raw_ostream &os);

private:
  TemporaryFile code, weights, runtime;
};

/// The whole C API, and the declaration of `entry`.
std::string makeHeader(StringRef entry, const Summary &summary);

} // namespace mlir::qc

#endif
