// How the compiler talks to its caller. It prints nothing, and reads none of the program's flags.

#ifndef QUANTC_COMPILER_HOOKS_H
#define QUANTC_COMPILER_HOOKS_H

#include "mlir/Pass/PassManager.h"
#include "quantc/Support/Diagnostics.h"
#include "quantc/Support/Progress.h"
#include "llvm/Support/JSON.h"

namespace mlir::qc {

/// A diagnostic that needs no MLIR context, so that it can be stored and sent to another process.
struct Message {
  /// What the message is about. docs/interface.md gives the names, on which programs rely.
  enum class Kind : uint8_t {
    /// The model, or what a flag says about it.
    Model,
    /// The command line.
    Usage,
    /// The machine or an output's path. The same model may compile elsewhere.
    System,
    /// The cache. Compiling without it may succeed.
    Cache,
    /// An optional flag that was not applied.
    SkippedFlag,
    /// The step that the compiler has begun.
    Progress
  };

  /// `file` is the one that was being read.
  static Message of(Diagnostic &diagnostic, StringRef file);
  bool isError() const { return severity == DiagnosticSeverity::Error; }
  /// The text, after the node's name if there is one.
  std::string getTextWithNode() const;

  DiagnosticSeverity severity;
  Kind kind;
  std::string text;
  std::string file = {}, node = {};
  /// A place in a text file, counted from 1. They are 0 for none.
  int line = 0, column = 0;
  std::vector<Message> notes = {};
  /// The flag that caused an error, where that is known.
  std::optional<BlamedFlag> blamed = {};
};

/// "error", "warning", "remark" or "note".
StringRef getSeverityName(DiagnosticSeverity severity);

llvm::json::Value toJSON(const Message &message);
bool fromJSON(const llvm::json::Value &json, Message &message, llvm::json::Path path);

struct CompilerHooks {
  /// Reports an error about `file` that has no place in the IR, and returns failure.
  LogicalResult fail(Message::Kind kind, StringRef file, const Twine &text) const;

  /// Whatever fails has first given this an error.
  std::function<void(const Message &)> report;
  ProgressFn showProgress = [](const Twine &) {};
  /// These are called for each new context, and before each pipeline runs.
  std::function<void(MLIRContext &)> configureContext = [](MLIRContext &) {};
  std::function<LogicalResult(PassManager &)> configurePasses = [](PassManager &) {
    return success();
  };
  /// Each step is timed within this scope, unless it is null.
  TimingScope *timing = nullptr;
};

} // namespace mlir::qc

#endif
