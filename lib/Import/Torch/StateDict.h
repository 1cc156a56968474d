// Applies the state dict of a quantized model to the TorchScript of its float original.

#ifndef QUANTC_LIB_IMPORT_TORCH_STATEDICT_H
#define QUANTC_LIB_IMPORT_TORCH_STATEDICT_H

#include "Program.h"

#include <set>

namespace mlir::qc::torch_import {

/// Whole modules are matched by their paths, so no operator needs to know of it.
class StateDict {
public:
  /// Returns null after an error.
  static std::unique_ptr<StateDict> read(Program &program, StringRef path);
  StateDict(Program &program, Object entries) : program(program), entries(std::move(entries)) {}

  /// Takes the type that the user gave, or else the one that the zero points show.
  LogicalResult chooseActivationType(TorchOptions::Activations given, const Object &floatModel);
  /// Returns the quantized model's counterpart of an attribute of the float model.
  FailureOr<Object> replace(const Object &attribute);
  /// Runs a float module, and rounds where its quantized form would.
  FailureOr<Object> runModule(const Path &module, Arguments arguments,
                              function_ref<FailureOr<Object>(Arguments)> run);
  /// Warns of scales that no module of the float model took.
  void reportUnused() const;

private:
  Object find(const Path &module, StringRef name) const;
  bool isDynamicLinear(const Path &module) const;
  /// The modules that round their results to a stored scale.
  std::vector<Path> listStaticModules() const;

  Program &program;
  Object entries;
  DType activationType = DType::QUInt8;
  std::set<std::string> usedScales;
};

} // namespace mlir::qc::torch_import

#endif
