// Copies of a model that are changed to return their intermediate values, or to take them as
// inputs.

#ifndef QUANTC_LIB_QUANTIZER_SUPPORT_MODELCOPY_H
#define QUANTC_LIB_QUANTIZER_SUPPORT_MODELCOPY_H

#include "mlir/IR/IRMapping.h"
#include "quantc/Quantizer/ModelRunner.h"

namespace mlir::qc::quantizer {

/// A copy of a function, in a module of its own.
struct ModelCopy {
  explicit ModelCopy(func::FuncOp original);

  Value addInput(Type type);
  /// Makes the value's users read a new input in its place. That input holds what `expose` would
  /// return, flattened if the model has branches, loops or late sizes.
  void replaceByInput(Value original);
  /// Makes the function return these values in place of its outputs. A value in a branch is empty
  /// if that is not taken. A value in a loop is concatenated over all steps, along its first axis.
  void expose(ArrayRef<Value> originals);

  IRMapping copies;
  OwningOpRef<ModuleOp> module;
  func::FuncOp function;
};

/// Whether the model has branches, loops or late sizes. Two such models may go different ways.
bool hasControlFlow(func::FuncOp function);

/// Whether ModelCopy::expose can return the value. In a loop, the value must be computed in every
/// step, and with the same sizes.
bool canExpose(Value value);

/// Compiles a copy of the function that returns the values.
FailureOr<ModelRunner::Program> compileProbe(func::FuncOp function, ArrayRef<Value> values,
                                             ModelRunner &runner);

} // namespace mlir::qc::quantizer

#endif
