// Turns a model's names, which may be any bytes, into text.

#ifndef QUANTC_SUPPORT_TEXT_H
#define QUANTC_SUPPORT_TEXT_H

#include "mlir/Support/LLVM.h"

#include <string>

namespace mlir::qc {

/// Text from a model, made safe for a terminal.
std::string withoutControls(StringRef text);

/// JSON and HTML hold only valid UTF-8, and a model's names may be any bytes.
std::string toText(const std::string &name);

} // namespace mlir::qc

#endif
