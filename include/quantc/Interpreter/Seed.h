// Where the interpreter and compiled kernels find the values of `qc.seed`.

#ifndef QUANTC_INTERPRETER_SEED_H
#define QUANTC_INTERPRETER_SEED_H

#include "llvm/ADT/StringRef.h"

namespace mlir::qc {

/// A run holds the two values beside its sizes, under these symbols. They may be any 64 bits, so
/// they never appear in a type or in a formula.
inline constexpr llvm::StringLiteral kSeedSymbol = "#seed", kStreamSymbol = "#stream";

} // namespace mlir::qc

#endif
