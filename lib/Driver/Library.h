// From a model's object file to the files that a program builds with.

#ifndef QUANTC_LIB_DRIVER_LIBRARY_H
#define QUANTC_LIB_DRIVER_LIBRARY_H

#include "Summary.h"

namespace mlir::qc {

/// Links the object with the runtime. No library is named, so libc is the one that loads it.
llvm::Error linkSharedObject(StringRef object, Architecture architecture, raw_ostream &os);

/// Writes an archive of the object and the runtime.
llvm::Error writeArchive(StringRef object, Architecture architecture, raw_ostream &os);

/// The whole C API, and the declaration of `entry`.
std::string makeHeader(StringRef entry, const Summary &summary);

} // namespace mlir::qc

#endif
