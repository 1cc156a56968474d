#include "Console.h"

#include "quantc/Support/Text.h"
#include "quantc/files.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Signals.h"

using namespace mlir;
using namespace mlir::qc;

static bool printsJson = false;
static bool isProgressShown = false;

static void exitForLackOfMemory(void *, const char *, bool) {
  // Building a message would need memory.
  llvm::errs() << (printsJson ? R"({"severity":"error","kind":"system","message":"out of memory",)"
                                R"("file":"","node":"","line":0,"column":0,"notes":[]})"
                              : "quantc: error: out of memory")
               << "\n";
  llvm::sys::RunInterruptHandlers();
  std::_Exit(EXIT_FAILURE);
}

void qc::setUpConsole(DiagnosticFormat format) {
  printsJson = format == DiagnosticFormat::Json;
  llvm::install_bad_alloc_error_handler(exitForLackOfMemory);
  qc_message_handler = [](const char *subject, bool isError, const char *text) {
    printMessage({isError ? DiagnosticSeverity::Error : DiagnosticSeverity::Note,
                  Message::Kind::Model, text, subject});
  };
}

static void printText(const Message &message) {
  std::string place = message.file.empty() ? "quantc" : message.file;
  if (message.line > 0)
    place += llvm::formatv(":{0}:{1}", message.line, message.column);
  std::string text = llvm::formatv("{0}: {1}: {2}", place, getSeverityName(message.severity),
                                   message.getTextWithNode());
  // A usage error holds nothing from a model, and may have several lines.
  llvm::errs() << (message.kind == Message::Kind::Usage ? text : withoutControls(text)) << "\n";
  llvm::for_each(message.notes, printText);
}

void qc::printMessage(const Message &message) {
  if (printsJson) {
    llvm::errs() << llvm::formatv("{0}\n", toJSON(message)).str();
    return;
  }
  showProgress("");
  printText(message);
}

void qc::showProgress(const Twine &step) {
  std::string text = step.str();
  if (printsJson && !text.empty())
    printMessage({DiagnosticSeverity::Remark, Message::Kind::Progress, text});
  if (printsJson || !llvm::errs().is_displayed() || (text.empty() && !isProgressShown))
    return;
  llvm::errs() << "\r\033[K" << text;
  isProgressShown = !text.empty();
}

int qc::refuseUsage(const Twine &text) {
  printMessage({DiagnosticSeverity::Error, Message::Kind::Usage, text.str()});
  return kExitUsage;
}

int qc::refuseFlags(StringRef lines) {
  // LLVM prints the error for a flag's value by itself, so there may be no lines.
  if (printsJson)
    return refuseUsage(lines.empty() ? "a flag has a wrong value, or lacks one" : lines.trim());
  llvm::errs() << lines;
  return kExitUsage;
}
