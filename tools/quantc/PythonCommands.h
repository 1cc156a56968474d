// The commands that the Python package implements.

#ifndef QUANTC_TOOLS_QUANTC_PYTHONCOMMANDS_H
#define QUANTC_TOOLS_QUANTC_PYTHONCOMMANDS_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/StringRef.h"

namespace mlir::qc {

struct PythonCommand {
  StringLiteral name, description;
};

inline constexpr PythonCommand kPythonCommands[] = {
    {"build", "Download, quantize, compile and check a pretrained model"},
    {"embed", "Turn texts into vectors with a pretrained model"},
    {"chat", "Talk to a pretrained language model"},
    {"transcribe", "Turn recordings into text with a pretrained model"},
    {"serve", "Serve pretrained models over HTTP, with OpenAI's API"},
};

/// If the arguments are for such a command, or ask for its help, this process becomes
/// `python3 -m quantc`. Otherwise it returns false, or true if Python could not be started.
bool handOverToPython(ArrayRef<const char *> arguments);

} // namespace mlir::qc

#endif
