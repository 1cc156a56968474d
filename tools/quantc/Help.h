// What --help and --version print.

#ifndef QUANTC_TOOLS_QUANTC_HELP_H
#define QUANTC_TOOLS_QUANTC_HELP_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/CommandLine.h"

namespace mlir::qc {

/// Drops LLVM's own flags, so that none is suggested or accepted.
void keepOnlyOptionsOf(llvm::cl::OptionCategory &category);
/// Adds MLIR's flags for printing and timing passes, which --help does not list.
void addPassManagerOptions(llvm::cl::OptionCategory &category);

/// Prints the help that the arguments ask for. Returns false if they ask for none. The flags that
/// all of `readers` have get a heading of their own.
bool printRequestedHelp(ArrayRef<const char *> arguments, const llvm::cl::SubCommandGroup &readers);

/// The command's usage line, or else the program's.
std::string getUsage(StringRef command);

void printVersion(raw_ostream &os);

} // namespace mlir::qc

#endif
