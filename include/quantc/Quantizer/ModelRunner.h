// The interface through which the quantizer runs models on samples. It hides files and targets.

#ifndef QUANTC_QUANTIZER_MODELRUNNER_H
#define QUANTC_QUANTIZER_MODELRUNNER_H

#include "quantc/Interpreter/Interpreter.h"

namespace mlir::qc {

using Tensors = std::vector<Tensor>;

/// A method that fails has already reported why.
class ModelRunner {
public:
  using Program = std::function<FailureOr<Tensors>(ArrayRef<Tensor> inputs)>;
  using Visitor = function_ref<LogicalResult(ArrayRef<Tensor> inputs)>;

  virtual ~ModelRunner() = default;
  virtual FailureOr<Program> compile(OwningOpRef<ModuleOp> model) = 0;
  /// Returns the index of each sample.
  virtual SmallVector<size_t> listSamples() const = 0;
  /// Names a sample in a diagnostic.
  virtual Location getLoc(size_t sample) const = 0;
  /// Reads a sample's inputs. If a program then fails, its diagnostic names this sample.
  virtual FailureOr<Tensors> read(size_t sample) = 0;
  /// Takes `count` steps, and shows its progress as "`activity`: `unit` 1 of `count`".
  virtual LogicalResult forEachStep(StringRef activity, StringRef unit, size_t count,
                                    function_ref<LogicalResult(size_t)> step) = 0;

  /// Calls `visit` on each sample, with only one in memory at a time.
  LogicalResult forEachSample(StringRef activity, ArrayRef<size_t> samples, Visitor visit) {
    return forEachStep(activity, "sample", samples.size(), [&](size_t index) {
      FailureOr<Tensors> inputs = read(samples[index]);
      return failed(inputs) ? failure() : visit(*inputs);
    });
  }
};

} // namespace mlir::qc

#endif
