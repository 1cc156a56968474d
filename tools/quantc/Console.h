// Prints the compiler's messages and progress to standard error, as text or as JSON.

#ifndef QUANTC_TOOLS_QUANTC_CONSOLE_H
#define QUANTC_TOOLS_QUANTC_CONSOLE_H

#include "quantc/Compiler/Hooks.h"

namespace mlir::qc {

inline constexpr int kExitUsage = 2;

enum class DiagnosticFormat : uint8_t { Text, Json };

/// Also takes over the messages of the C functions that read files, and the lack of memory.
void setUpConsole(DiagnosticFormat format);

void printMessage(const Message &message);

/// As text, this is one line that is rewritten, and only a terminal is shown it.
void showProgress(const Twine &step);

/// Prints an error of the kind Usage, and returns kExitUsage.
int refuseUsage(const Twine &text);
/// The same for the lines in which LLVM's parser of flags has put its errors.
int refuseFlags(StringRef lines);

} // namespace mlir::qc

#endif
