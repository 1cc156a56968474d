// Turns bytes from a user's files into text.

#ifndef QUANTC_SUPPORT_TEXT_H
#define QUANTC_SUPPORT_TEXT_H

#include "mlir/Support/LLVM.h"

#include <string>

namespace mlir::qc {

/// Replaces control characters, so that a name from a model cannot steer a terminal.
std::string withoutControls(StringRef text);

/// Replaces invalid UTF-8. JSON and HTML cannot hold it, and a model's names may be any bytes.
std::string toText(const std::string &name);

/// Some editors put a byte order mark before UTF-8 text, and LLVM's parsers refuse it.
StringRef dropByteOrderMark(StringRef text);

} // namespace mlir::qc

#endif
