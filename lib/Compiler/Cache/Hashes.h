// Hashes for the cache. Each is 32 hexadecimal digits.
//
// A file is read whole each time. Its times cannot stand for its content, since a write through a
// memory map may leave them unchanged.

#ifndef QUANTC_LIB_COMPILER_CACHE_HASHES_H
#define QUANTC_LIB_COMPILER_CACHE_HASHES_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/Error.h"

namespace mlir::qc {

inline constexpr size_t kHashDigits = 32;

std::string hashTexts(ArrayRef<std::string> texts);

/// A cryptographic hash, so nobody can make two files that share one.
llvm::Expected<std::string> hashFile(StringRef path);

/// Faster than hashFile, but it shows only accidental damage.
llvm::Expected<std::string> checksumFile(StringRef path);

} // namespace mlir::qc

#endif
