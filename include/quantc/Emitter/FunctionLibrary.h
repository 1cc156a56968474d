// The functions that are emitted for one target.

#ifndef QUANTC_EMITTER_FUNCTIONLIBRARY_H
#define QUANTC_EMITTER_FUNCTIONLIBRARY_H

#include "quantc/Emitter/SizeTable.h"

namespace mlir::qc {

struct Machine;

class FunctionLibrary {
public:
  /// Each function's name starts with `prefix`.
  FunctionLibrary(ModuleOp module, StringRef prefix, SizeTable &sizes, const Machine &machine)
      : module(module), prefix(prefix), sizes(sizes), machine(machine) {}

  /// Adds a function without a body to the module, under a new name that holds `kind`.
  func::FuncOp create(Location loc, StringRef kind, FunctionType type);
  /// Calls `build` only the first time that it is given `key`, which must describe all that the
  /// function depends on.
  func::FuncOp getOrBuild(StringRef key, function_ref<func::FuncOp()> build);

  ArrayRef<func::FuncOp> getFunctions() const { return functions; }
  SizeTable &getSizes() const { return sizes; }
  const Machine &getMachine() const { return machine; }

private:
  ModuleOp module;
  std::string prefix;
  SizeTable &sizes;
  const Machine &machine;
  SmallVector<func::FuncOp> functions;
  llvm::StringMap<func::FuncOp> shared;
};

} // namespace mlir::qc

#endif
