// How the quantizer runs models on data, without knowing files or targets.

#ifndef QUANTC_QUANTIZER_WORKBENCH_H
#define QUANTC_QUANTIZER_WORKBENCH_H

#include "quantc/Interpreter/Interpreter.h"

namespace mlir::qc {

using Tensors = std::vector<Tensor>;

/// Whatever fails here has reported why.
class Workbench {
public:
  using Program = std::function<FailureOr<Tensors>(ArrayRef<Tensor> inputs)>;
  using Visitor = function_ref<LogicalResult(ArrayRef<Tensor> inputs)>;

  virtual ~Workbench() = default;
  virtual FailureOr<Program> compile(OwningOpRef<ModuleOp> model) = 0;
  /// The number of each sample.
  virtual SmallVector<size_t> listSamples() const = 0;
  /// Names a sample in a diagnostic.
  virtual Location getLoc(size_t sample) const = 0;
  /// A program that fails blames the sample that was read last.
  virtual FailureOr<Tensors> read(size_t sample) = 0;
  /// Takes `count` steps, and shows its progress as "`activity`: `unit` 1 of `count`".
  virtual LogicalResult forEachStep(StringRef activity, StringRef unit, size_t count,
                                    function_ref<LogicalResult(size_t)> step) = 0;

  /// Holds one sample at a time.
  LogicalResult forEachSample(StringRef activity, ArrayRef<size_t> samples, Visitor visit) {
    return forEachStep(activity, "sample", samples.size(), [&](size_t index) {
      FailureOr<Tensors> inputs = read(samples[index]);
      return failed(inputs) ? failure() : visit(*inputs);
    });
  }
};

} // namespace mlir::qc

#endif
