// Copies of a model that show their inner values, and the measure of their results.

#ifndef QUANTC_LIB_QUANTIZER_EXPERIMENT_H
#define QUANTC_LIB_QUANTIZER_EXPERIMENT_H

#include "mlir/IR/IRMapping.h"
#include "quantc/Quantizer/Workbench.h"

#include <cmath>

namespace mlir::qc::quantizer {

/// A copy of a function, in a module of its own.
struct Experiment {
  explicit Experiment(func::FuncOp original);

  Value addInput(Type type);
  /// Returns the copies of these values, in place of the outputs.
  void expose(ArrayRef<Value> originals);

  IRMapping copies;
  OwningOpRef<ModuleOp> module;
  func::FuncOp function;
};

/// A program that returns the values.
FailureOr<Workbench::Program> probe(func::FuncOp function, ArrayRef<Value> values,
                                    Workbench &workbench);

/// The L2 distance over all that was added, relative to what was expected.
class Distance {
public:
  /// The tensors have equally many elements. Those that a mask hides are left out.
  void add(const Tensor &actual, const Tensor &expected);
  void add(double actual, double expected) {
    difference += (actual - expected) * (actual - expected);
    magnitude += expected * expected;
  }
  /// Infinite if anything was NaN.
  double get() const;
  /// The distance itself, relative to nothing.
  double getDifference() const { return std::sqrt(difference); }

private:
  double difference = 0, magnitude = 0;
};

} // namespace mlir::qc::quantizer

#endif
