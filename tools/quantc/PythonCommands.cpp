#include "PythonCommands.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/Errno.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/raw_ostream.h"

#include <unistd.h>

using namespace mlir;
using namespace mlir::qc;
namespace fs = llvm::sys::fs;

/// In a checkout the package is not installed, and lies beside the build folder.
static void exposeCheckout(StringRef programFolder) {
  std::string path = (programFolder + "/../../tools/python").str();
  if (!fs::exists(path + "/quantc/__main__.py"))
    return;
  if (StringRef others = std::getenv("PYTHONPATH"); !others.empty())
    path += (":" + others).str();
  setenv("PYTHONPATH", path.c_str(), /*replace=*/1);
}

bool qc::handOverToPython(ArrayRef<const char *> arguments) {
  bool asksForHelp = !arguments.empty() && arguments.front() == StringRef("help");
  arguments = arguments.drop_front(asksForHelp ? 1 : 0);
  if (arguments.empty() || llvm::none_of(kPythonCommands, [&](const PythonCommand &command) {
        return command.name == arguments.front();
      }))
    return false;

  std::string program = fs::getMainExecutable("", nullptr);
  StringRef folder = llvm::sys::path::parent_path(program);
  exposeCheckout(folder);
  // A wheel's programs lie beside the Python of their environment, which need not be active.
  std::string python = (folder + "/python3").str();
  if (!fs::can_execute(python))
    python = "python3";
  // With -P nothing is imported from the current folder, which may be that of a model.
  SmallVector<const char *> words = {python.c_str(), "-P", "-m", "quantc"};
  llvm::append_range(words, arguments);
  if (asksForHelp)
    words.push_back("--help");
  words.push_back(nullptr);
  execvp(words.front(), const_cast<char *const *>(words.data()));
  std::string cause = llvm::sys::StrError();
  llvm::errs() << "quantc: error: " << arguments.front()
               << " needs Python 3.11 or later with quantc's wheel, but python3 cannot be started: "
               << cause << "\n";
  return true;
}
