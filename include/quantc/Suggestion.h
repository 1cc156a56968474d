// What a mistyped name probably meant.

#ifndef QUANTC_SUGGESTION_H
#define QUANTC_SUGGESTION_H

#include "mlir/Support/LLVM.h"
#include "quantc/files.h"
#include "llvm/ADT/SmallVectorExtras.h"

namespace mlir::qc {

/// As qc_suggest.
inline std::string suggestName(const std::string &word, ArrayRef<std::string> names) {
  auto pointers = llvm::map_to_vector(names, [](const std::string &name) { return name.c_str(); });
  return qc_suggest(word.c_str(), word.size(), pointers.data(), pointers.size()).text;
}

} // namespace mlir::qc

#endif
