// From a model's object files to the files that a program builds with.

#ifndef QUANTC_LINK_OBJECTS_H
#define QUANTC_LINK_OBJECTS_H

#include "quantc/CodeGen/Object/Object.h"
#include "quantc/Support/TemporaryFile.h"

namespace mlir::qc {

/// The three object files of a library: the model's code, its weights, and the runtime.
class Objects {
public:
  /// Writes the objects of a module in the LLVM dialect to temporary files. It sets the runtime's
  /// symbol in `options` itself.
  LogicalResult generate(ModuleOp module, ObjectOptions options, TimingScope &timing);

  /// Creates `library`. Its symbols carry no version, so it loads under glibc and under musl.
  llvm::Error link(TemporaryFile &library);
  llvm::Error writeSharedObject(raw_ostream &os);
  llvm::Error writeArchive(raw_ostream &os);

private:
  TemporaryFile code, weights, runtime;
  Architecture architecture = {};
  std::string entry;
};

/// The one symbol that the runtime defines. Its name holds a hash of the runtime.
StringRef getRuntimeSymbol(Architecture architecture);

/// The text of runtime.h, which is the whole C API.
StringRef getRuntimeHeader();

} // namespace mlir::qc

#endif
