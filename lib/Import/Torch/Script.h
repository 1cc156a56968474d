// Follows TorchScript code. Tensors become ops, and everything else is evaluated on the way.

#ifndef QUANTC_LIB_IMPORT_TORCH_SCRIPT_H
#define QUANTC_LIB_IMPORT_TORCH_SCRIPT_H

#include "Program.h"
#include "Syntax.h"

namespace mlir::qc::torch_import {

class StateDict;

using Variables = llvm::StringMap<Object>;

class ScriptRunner {
public:
  ScriptRunner(Program &program, const std::shared_ptr<Archive> &archive)
      : program(program), archive(archive) {}

  /// The parameters and the body of a method; null after an error.
  const Syntax *findMethod(const Object &object, StringRef name);
  FailureOr<Object> callMethod(const Object &object, StringRef name, Arguments arguments);
  FailureOr<Object> evaluate(const Syntax &expression, Variables &variables);

  /// What the code calls CONSTANTS.
  List constants;
  /// Optional.
  StateDict *stateDict = nullptr;

private:
  /// Empty until a return statement is reached.
  using Outcome = FailureOr<std::optional<Object>>;

  InFlightDiagnostic emitError();
  std::optional<StringRef> findDefinition(StringRef owner, StringRef member);
  const Syntax *findFunction(StringRef owner, StringRef member);

  FailureOr<Object> callFunction(const Syntax &function, Arguments arguments);
  Outcome execute(const Syntax &statement, Variables &variables);
  Outcome executeIf(const Syntax &statement, Variables &variables);
  LogicalResult executeBothSides(const Syntax &statement, const Dim &condition,
                                 Variables &variables);
  Outcome executeLoop(const Syntax &loop, Variables &variables);
  LogicalResult assign(const Syntax &target, const Object &value, Variables &variables);

  FailureOr<Object> evaluateName(const std::string &name);
  FailureOr<Object> evaluateCall(const Syntax &call, Variables &variables);
  FailureOr<Dim> evaluateCondition(const Syntax &expression, Variables &variables);
  FailureOr<Object> callGlobal(StringRef name, Arguments arguments);
  FailureOr<Object> getAttribute(const Object &object, const std::string &name);
  LogicalResult restoreState(const Object &object);

  Program &program;
  std::shared_ptr<Archive> archive;
  struct File {
    std::shared_ptr<const std::string> text;
    std::map<std::string, StringRef> definitions;
  };
  llvm::StringMap<File> files;
  llvm::StringMap<Syntax> functions;
  /// The module whose method is running.
  std::string place = "forward";
  bool isRestoring = false;
  int depth = 0;
  int64_t steps = 0;
};

} // namespace mlir::qc::torch_import

#endif
