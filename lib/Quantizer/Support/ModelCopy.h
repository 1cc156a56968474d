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
  /// The value's users read a new input in its place, which holds what `expose` would return. It is
  /// flat if the model has branches, loops or late sizes.
  void replaceByInput(Value original);
  /// Returns the copies of these values, in place of the outputs. A value in a branch is empty if
  /// that is not taken. One in a loop has those of all steps, one after the other on its first
  /// axis.
  void expose(ArrayRef<Value> originals);

  IRMapping copies;
  OwningOpRef<ModuleOp> module;
  func::FuncOp function;
};

/// Whether the model has branches, loops or late sizes. Two such models may go different ways.
bool hasControlFlow(func::FuncOp function);

/// Whether an experiment can return the value. In a loop, it must be there in every step, and with
/// the same sizes.
bool canExpose(Value value);

/// A program that returns the values.
FailureOr<Workbench::Program> probe(func::FuncOp function, ArrayRef<Value> values,
                                    Workbench &workbench);

/// At most `count` of the samples, spread evenly.
SmallVector<size_t> takeEvenly(ArrayRef<size_t> samples, size_t count);
/// How many runs of `work` multiply-adds fit `budget`, within the bounds. Effort never depends on a
/// clock, since the same samples must give the same model.
size_t countAffordable(double budget, double work, size_t least, size_t most);

/// The L2 distance over all that was added, relative to what was expected.
class Distance {
public:
  /// Elements that a mask hides are left out. Those of tensors of different sizes, such as two
  /// lists of detections, cannot be paired. Their distance is the share that the shorter one lacks.
  void add(const Tensor &actual, const Tensor &expected);
  void add(double actual, double expected) {
    difference += (actual - expected) * (actual - expected);
    magnitude += expected * expected;
    sum += expected;
    count += 1;
    changed += actual != expected;
  }
  void add(const Distance &other);
  double getCount() const { return count; }
  double getChangedShare() const { return changed / std::max(count, 1.0); }
  bool isEmpty() const { return count == 0; }
  /// Infinite if anything was NaN.
  double get() const;
  /// Relative to how far the expected values are from their mean. An offset that all logits share
  /// says nothing, and would make their error look small.
  double getCentered() const;
  /// For a part of `all`. A few values may lie near zero by chance, which would make any error look
  /// large, so they count as no smaller than is typical of all.
  double getBeside(const Distance &all) const;
  /// With each row of a tensor's batch counting alike, however small its values, and at most as 1.
  double getByRow() const { return std::sqrt(rowSquares / std::max(rows, 1.0)); }
  /// The distance itself, relative to nothing.
  double getDifference() const { return std::sqrt(difference); }

private:
  double difference = 0, magnitude = 0, sum = 0, count = 0, changed = 0;
  double rows = 0, rowSquares = 0;
};

} // namespace mlir::qc::quantizer

#endif
