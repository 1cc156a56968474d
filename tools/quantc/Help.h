// What --help and --version print.

#ifndef QUANTC_TOOLS_QUANTC_HELP_H
#define QUANTC_TOOLS_QUANTC_HELP_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/CommandLine.h"

namespace mlir::qc {

/// Drops LLVM's own flags, so that none is listed, suggested or accepted.
void keepOnlyOptionsOf(llvm::cl::OptionCategory &category);
/// Adds MLIR's flags for printing and timing passes, which --help does not list.
void addPassManagerOptions(llvm::cl::OptionCategory &category);

/// Those of a command or, if `command` names none, the first of each.
std::string describeExamples(StringRef command);

void printVersion(raw_ostream &os);

} // namespace mlir::qc

#endif
